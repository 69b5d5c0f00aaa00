// The whole run at a glance: a row for each tensor and a column for each sampled step.

import { get } from "./api.js";
import { clamp, el, setText } from "./dom.js";
import * as format from "./format.js";
import { colourRange, keyframeFor } from "./health_cells.js";
import { noKeyframe } from "./link.js";

const REFRESH_MS = 5000;
const LEVELS = 253;
const BEYOND = "#f0f";
const HEIGHT = 220;
const MOST_ROWS = 300; // beyond that, a row stands for several tensors

export class HealthMap {
  constructor(app) {
    this.app = app;
    this.canvas = el("canvas", { role: "img", "aria-label": "Health of each tensor at each step" });
    this.canvas.onpointermove = (event) => setText(this.reading, this.describe(this.cellAt(event)));
    this.canvas.onpointerleave = () => setText(this.reading, "");
    this.canvas.onclick = (event) => {
      const { name, step, keyframe } = this.cellAt(event);
      app.reveal(name, { step: keyframe, since: null });
      if (keyframe !== null && keyframe !== step) app.tell(noKeyframe(step, keyframe));
    };
    [this.legend, this.reading] = [el("p"), el("p", { className: "reading" })];
    [this.labels, this.axis] = [el("div", { className: "labels" }), el("div", { className: "axis" })];
    const map = el("div", { className: "map" }, this.labels, this.canvas, el("span"), this.axis);
    this.node = el("details", { className: "health-map" }, el("summary", {}, "Health map"), this.legend, map, this.reading);
    this.node.ontoggle = () => this.update(app.state);
  }

  async update({ run, take, source, palettes, controls, hasHealth }) {
    this.node.hidden = !hasHealth;
    const { filter } = this.app.view;
    const key = JSON.stringify([run, take, source, controls?.colormap, filter]);
    if (this.node.hidden || !this.node.open || (key === this.key && performance.now() < this.refreshAt)) return;
    [this.key, this.refreshAt] = [key, performance.now() + REFRESH_MS];
    try {
      const map = await get("health_map", { run, take, source, filter, rows: MOST_ROWS });
      if (key === this.key) this.draw(map, palettes[controls.colormap]);
    } catch (error) {
      setText(this.legend, error instanceof TypeError ? "TensorBoard does not answer." : error.message);
    }
  }

  draw(map, palette) {
    const { rows, steps } = (this.map = map);
    const { low, high, isClipped } = colourRange(rows.map((row) => row.cells));
    const isBeyond = ([size, ...bad]) => !bad.some(Boolean) && !(size <= high);
    const level = ([size, ...bad]) => {
      if (bad.some(Boolean)) return LEVELS + bad.findIndex(Boolean);
      return size > 0 ? Math.round(clamp(Math.log(size / low) / (Math.log(high / low) || 1), 0, 1) * (LEVELS - 1)) : 0;
    };
    Object.assign(this.canvas, { width: steps.length, height: rows.length });
    const rowHeight = clamp(Math.floor(HEIGHT / rows.length), 1, 16);
    this.canvas.style.height = `${rows.length * rowHeight}px`;
    const context = this.canvas.getContext("2d");
    rows.forEach(({ cells }, y) =>
      cells.forEach((cell, x) => {
        if (!cell) return;
        context.fillStyle = isBeyond(cell) ? BEYOND : `#${palette.substr(level(cell) * 6, 6)}`;
        context.fillRect(x, y, 1, 1);
      }),
    );
    const every = Math.ceil(13 / rowHeight);
    const label = ({ name }) => el("div", { style: `height: ${every * rowHeight}px` }, name.slice(name.indexOf("/") + 1));
    this.labels.replaceChildren(...rows.filter((_, at) => at % every === 0).map(label));
    const marks = [0, 0.25, 0.5, 0.75, 1].map((share) => steps[Math.round(share * (steps.length - 1))] ?? 0);
    this.axis.replaceChildren(...marks.map((step) => el("span", {}, format.count(step))));
    const group = rows[0]?.names?.length;
    const notes = [
      isClipped && " Magenta is beyond that, and far larger than any was at the start.",
      group && ` A row stands for ${group} tensors and shows the largest, or one that is not finite; filter to see each.`,
      rows.some((row) => row.estimated) && " Some figures are estimated from a sample, and say so when you point at them.",
    ];
    if (!rows.length) return setText(this.legend, "No tensor matches.");
    setText(
      this.legend,
      `Root mean square of each tensor at ${format.counted(steps.length, "recorded step")}, ` +
        `on a log scale from ${format.number(low)} ` +
        `(dark) to ${format.number(high)} (bright). Green has NaN, red +Inf and cyan -Inf.${notes.filter(Boolean).join("")}`,
    );
  }

  cellAt({ offsetX, offsetY }) {
    const at = (items, share) => clamp(Math.floor(share * items.length), 0, items.length - 1);
    const row = this.map.rows[at(this.map.rows, offsetY / this.canvas.clientHeight)];
    const column = at(this.map.steps, offsetX / this.canvas.clientWidth);
    const [name, estimated] = [row.names?.[row.picks[column]] ?? row.name, row.estimated?.includes(column)];
    const keyframe = keyframeFor(column, this.map.steps, row.cells, this.app.state.steps);
    return { name, step: this.map.steps[column], cell: row.cells[column], estimated, keyframe };
  }

  describe({ name, step, cell, estimated, keyframe }) {
    const click = keyframe === step || keyframe === null ? "" : `. A click opens the keyframe of step ${format.count(keyframe)}`;
    const bad = ["NaN", "+Inf", "-Inf"].map((kind, at) => (cell?.[at + 1] ? `, ${format.count(cell[at + 1])} ${kind}` : ""));
    const figures = cell && format.number(cell[0]) + bad.join("") + (estimated ? ", estimated from a sample" : "");
    return `${name} at step ${format.count(step)}: ${figures ?? "not recorded"}${click}`;
  }
}
