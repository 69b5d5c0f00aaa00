// A section's histogram over time, oldest at the back, with the figures of the newest.

import { get } from "./api.js";
import { el, svg } from "./dom.js";
import * as format from "./format.js";

const REFRESH_MS = 4000;
const [WIDTH, HEIGHT, PEAK, RIGHT] = [520, 190, 56, 70];
const FIGURES = { mean: "Mean", median: "Median", stddev: "Standard deviation", skewness: "Skewness", kurtosis: "Excess kurtosis", outliers: "Outliers" };

export class Histogram {
  constructor(app, name) {
    this.app = app;
    this.name = name;
    this.node = el("div", { className: "histogram", hidden: true });
  }

  toggle() {
    this.node.hidden = !this.node.hidden;
    this.update();
    return !this.node.hidden;
  }

  async update() {
    const { state, view } = this.app;
    const key = JSON.stringify([state.take, view.step ?? state.steps?.at(-1)]);
    if (this.node.hidden || key === this.key || (view.step === null && performance.now() < this.refreshAt)) return;
    [this.key, this.refreshAt] = [key, performance.now() + REFRESH_MS];
    const query = { run: state.run, take: state.take, step: view.step, name: this.name };
    const parts = await get("histogram", query).then(
      (reply) => [ridges(reply), figures(reply)],
      (error) => [el("p", { className: "failure" }, error instanceof TypeError ? "TensorBoard does not answer." : error.message)],
    );
    if (key !== this.key) return;
    this.node.replaceChildren(...parts);
    if (parts.length === 1) this.key = null; // so it is asked for again
  }
}

function ridges({ rows, range }) {
  const width = WIDTH - RIGHT;
  const every = Math.ceil(rows.length / 6);
  const shapes = rows.flatMap(({ step, counts }, at) => {
    const base = rows.length > 1 ? PEAK + (at * (HEIGHT - PEAK - 20)) / (rows.length - 1) : HEIGHT - 20;
    const most = Math.max(...counts, 1);
    const points = counts.map((count, bucket) => `${((bucket + 0.5) * width) / counts.length},${base - (PEAK * count) / most}`);
    const ridge = svg("polygon", { points: `0,${base} ${points.join(" ")} ${width},${base}`, style: `--age: ${100 * (1 - (at + 1) / rows.length)}%` });
    const labelled = (rows.length - 1 - at) % every === 0;
    return labelled ? [ridge, svg("text", { x: width + 6, y: base + 3 }, format.count(step))] : [ridge];
  });
  const mark = (share, anchor) =>
    svg("text", { x: share * width, y: HEIGHT - 4, "text-anchor": anchor }, format.number(range[0] * (1 - share) + range[1] * share));
  const label = `Histograms at ${format.counted(rows.length, "step")}, each scaled to its own peak`;
  return svg(
    "svg",
    { width: WIDTH, height: HEIGHT, role: "img", "aria-label": label },
    svg("title", {}, label),
    svg("text", { x: width + 6, y: PEAK - 16 }, "step"),
    ...shapes,
    mark(0, "start"),
    mark(0.5, "middle"),
    mark(1, "end"),
  );
}

function figures({ statistics, step, sampled, nonFinite, suggestion }) {
  const basis = sampled ? `from a sample of ${format.counted(statistics?.count ?? 0, "value")}` : "of all values";
  const left = nonFinite ? `, without ${format.counted(nonFinite, "non-finite value")}` : "";
  const rows = Object.entries(statistics ? FIGURES : {}).flatMap(([key, label]) => [
    el("dt", { title: key === "outliers" ? "More than 1.5 interquartile ranges outside the quartiles" : "" }, label),
    el("dd", {}, format.number(statistics[key], 4)),
  ]);
  return el("div", {}, el("p", { className: "basis" }, `At step ${format.count(step)}, ${basis}${left}`), el("dl", {}, ...rows), el("p", {}, suggestion));
}
