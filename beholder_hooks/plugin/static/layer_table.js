// The Overview's table of layers. The server sorts it, and only the rows near the screen are fetched and built.

import { get } from "./api.js";
import { el, fill, setText } from "./dom.js";
import * as format from "./format.js";
import { isVisible } from "./host.js";
import { Loop } from "./loop.js";
import { sparkline } from "./sparkline.js";

const REFRESH_MS = 1500;
const [ROW, ROW_WITH_REASON] = [22, 40]; // pixels
const STRETCH = 40; // rows; the page holds the one that is on screen and those on either side

/**
 * @typedef {object} Cell
 * @property {string} text
 * @property {number} step
 * @property {boolean} estimated
 * @property {boolean} stale
 * @property {string} unusual
 * @property {number[]} steps
 * @property {(number | string)[]} values
 * @property {(number | string)[]} heights
 *
 * @typedef {Record<string, Cell | undefined>} Cells
 * @typedef {{name: string, label: string, trains: boolean | null, unmatched: boolean, cells: Cells}} Row
 * @typedef {{key: string, title: string, meaning: string, step?: number | null}} Column
 *
 * @typedef {object} Table
 * @property {number | null} step
 * @property {boolean} ratios Of another run's figures to this one's.
 * @property {string[]} notes
 * @property {Column[]} columns
 * @property {number} total
 * @property {number} first
 * @property {Row[]} rows
 * @property {number} unusual
 * @property {Record<string, string>} marks
 */

/** @type {Column} */
const NAMES = { key: "name", title: "Layer", meaning: "Click a layer to see its weights, gradients and activations" };

export class LayerTable {
  /**
   * @param {any} app
   * @param {(marks: Record<string, string>) => void} onMarks Hears why each unusual layer is so.
   */
  constructor(app, onMarks) {
    this.app = app;
    this.onMarks = onMarks;
    this.sort = "";
    this.asked = "";
    this.isShown = false;
    this.onlyUnusual = el("input", { type: "checkbox", onchange: () => this.fromTheTop() });
    this.unusual = el("span");
    this.toggle = el("label", {}, this.onlyUnusual, this.unusual);
    this.notes = el("span");
    this.head = el("tr");
    this.body = el("tbody");
    this.table = el("table", { "aria-label": "Layers" }, el("thead", {}, this.head), this.body);
    this.box = el("div", { className: "rows", onscroll: () => this.update(this.isShown) }, this.table);
    this.node = el("div", { className: "layers" }, this.box, el("p", { className: "legend" }, this.toggle, this.notes));
    this.loop = new Loop(
      (/** @type {AbortSignal} */ signal) => this.fetch(signal),
      (/** @type {Error} */ error) => app.report("layers", error),
    );
    this.loop.run();
  }

  get rowHeight() {
    return this.onlyUnusual.checked ? ROW_WITH_REASON : ROW;
  }

  question() {
    const { state, view } = this.app;
    const first = Math.max(Math.floor(this.box.scrollTop / this.rowHeight / STRETCH) - 1, 0) * STRETCH;
    const rows = { sort: this.sort, unusual: this.onlyUnusual.checked ? "only" : "", first, count: 4 * STRETCH };
    return {
      run: state.run,
      take: state.take,
      step: view.step ?? state.other?.step,
      filter: view.filter,
      ...this.app.other,
      ...rows,
    };
  }

  /** @param {boolean} isShown */
  update(isShown) {
    this.isShown = isShown;
    const asked = isShown ? JSON.stringify(this.question()) : "";
    if (asked !== this.asked) this.loop.hurry();
    this.asked = asked;
  }

  fromTheTop() {
    this.box.scrollTop = 0;
    this.update(this.isShown);
  }

  /** @param {AbortSignal} signal */
  async fetch(signal) {
    if (!this.isShown || !isVisible()) return REFRESH_MS;
    const question = this.question();
    const table = await get("layers", question);
    // A table of the step before is still drawn, or none would be while the timeline plays.
    if (signal.aborted && JSON.stringify({ ...this.question(), step: question.step }) !== JSON.stringify(question))
      return 0;
    this.app.report("layers", null);
    this.draw(table);
    this.onMarks(table.marks);
    return REFRESH_MS;
  }

  /** @param {Table} table */
  draw({ step, ratios, notes, columns, total, first, rows, unusual, marks }) {
    const shown = [NAMES, ...columns.filter((column) => column.step !== null)];
    const { rowHeight } = this;
    fill(this.head, [shown.map(({ key }) => key), this.sort], () => shown.map((column) => this.heading(column)));
    this.table.style.setProperty("--row", `${rowHeight}px`);
    this.table.style.paddingBottom = `${Math.max(total - first - rows.length, 0) * rowHeight}px`;
    this.table.classList.toggle("ratios", ratios);
    this.table.ariaRowCount = total + 1;
    const names = rows.map(({ name }) => name);
    const above = () => el("tr", { className: "above", "aria-hidden": true, style: `height: ${first * rowHeight}px` });
    fill(this.body, [names, first, rowHeight], () => [above(), ...rows.map((row) => this.row(row))]);
    rows.forEach((row, at) => {
      this.fillRow(this.body.children[at + 1], row, shown.slice(1), this.onlyUnusual.checked ? marks[row.name] : "");
    });
    this.toggle.hidden = !unusual && !this.onlyUnusual.checked;
    setText(this.unusual, `Only the ${format.counted(unusual, "unusual layer")}`);
    const hasEstimates = rows.some(({ cells }) => Object.values(cells).some((cell) => cell?.estimated));
    const remarks = [
      shown.length > 1 &&
        `${format.counted(total, "layer")}${ratios ? ", B over A," : ""} at step ${format.count(step)}.`,
      shown.length > 1 && !unusual && (ratios ? "None is 4 times apart." : "None is unusual."),
      ...notes,
      hasEstimates && "~ is from a sample.",
    ];
    setText(this.notes, remarks.filter(Boolean).join(" "));
  }

  /**
   * Clicks sort by it one way, then the other, and then go back to the model's order.
   * @param {Column} column
   */
  heading({ key, title, meaning }) {
    const orders = key === "name" ? [key, `-${key}`, ""] : [`-${key}`, key, ""];
    const onclick = () => {
      this.sort = orders[(orders.indexOf(this.sort) + 1) % orders.length];
      this.fromTheTop();
    };
    const order = { [key]: "ascending", [`-${key}`]: "descending" }[this.sort] ?? "none";
    return el("th", { scope: "col", "aria-sort": order }, el("button", { title: meaning, onclick }, title));
  }

  /** @param {Row} row */
  row({ name, label }) {
    const button = el("button", { title: name }, el("bdi", { dir: "ltr" }, label));
    const onclick = () => this.app.go({ layer: name });
    return el("tr", { "data-layer": name, onclick }, el("th", { scope: "row" }, button, el("small")));
  }

  /**
   * In place, so that a row keeps the focus and a click is not lost.
   * @param {any} node
   * @param {Row} row
   * @param {Column[]} columns
   * @param {string | undefined} reasons
   */
  fillRow(node, { trains, unmatched, cells }, columns, reasons) {
    node.classList.toggle("fixed", trains === false);
    setText(node.firstChild.lastChild, reasons ?? "");
    while (node.children.length > columns.length + 1) node.lastChild.remove();
    columns.forEach(({ key }, at) => {
      const [box, cell] = [node.children[at + 1] ?? node.appendChild(el("td")), cells[key]];
      box.dataset.column = key;
      box.className = `${cell?.unusual ? "unusual" : ""} ${cell?.stale ? "stale" : ""}`;
      box.title = cell ? describe(cell) : "";
      const absence = unmatched && !at ? [el("small", {}, "only in A")] : [];
      fill(box, cell ?? unmatched, () => (cell ? [content(cell)] : absence));
    });
  }
}

/** @param {Cell} cell */
function content({ text, step, estimated, stale, steps, heights }) {
  const history = stale ? el("small", {}, `step ${format.count(step)}`) : sparkline(steps, heights);
  return el("div", {}, el("span", {}, estimated ? `~${text}` : text), history);
}

/** @param {Cell} cell */
function describe({ text, step, estimated, unusual, steps, values }) {
  const now = `${text} at step ${format.count(step)}${estimated ? ", estimated from a sample" : ""}`;
  const then = steps.length > 1 && `${format.figure(values[0])} at step ${format.count(steps[0])}`;
  return [unusual && format.title(unusual), now, then].filter(Boolean).join("\n");
}
