// All examples as points: placed, binned and coloured by any column.

import { el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { bins } from "./bins.js";
import { COLOURS, extent, field, legend } from "./widgets.js";

const CHOICES = { x: "X axis", y: "Y axis", across: "Bin across", down: "Bin down", colour: "Colour" };
const [LEFT, TOP, BOTTOM, PAD] = [104, 20, 22, 14];
const scatter = (at, seed) => (at * seed) % 1; // spreads points evenly, and the same way each time

export class Plot {
  constructor(session, select) {
    this.session = session;
    this.selects = Object.fromEntries(Object.keys(CHOICES).map((key) => [key, el("select", { onchange: () => this.draw() })]));
    this.canvas = el("canvas", { role: "img", "aria-label": "All examples", onclick: (event) => select(this.nearest(event)) });
    this.rings = [el("div", { className: "ring" }), el("div", { className: "ring other" })];
    this.area = el("div", { className: "area" }, this.canvas, ...this.rings);
    this.legend = el("div");
    const controls = el("div", { className: "row" }, ...Object.entries(CHOICES).map(([key, label]) => field(label, this.selects[key])));
    this.node = el("div", { className: "plot pane" }, controls, this.legend, this.area);
    this.defaults = { x: "score:0", y: session.models.length > 1 ? "score:1" : "", colour: session.isRegression ? "score:0" : "class:0" };
    this.marked = [];
    new ResizeObserver(() => this.draw()).observe(this.area);
  }

  update() {
    const options = [["", "(none)"], ...this.session.columns.map(({ key, label }) => [key, label])];
    for (const [key, select] of Object.entries(this.selects)) setOptions(select, options, select.length ? select.value : (this.defaults[key] ?? ""));
    this.draw();
  }

  /** For each example a share from 0 to 1, and labels at some shares. Missing values lie just before 0. */
  axis(key, seed) {
    const column = this.session.find(this.selects[key].value);
    if (!column) return { shares: this.session.items.map((_, at) => scatter(at, seed)), ticks: [] };
    if (!column.isNumber) {
      const { names, of } = bins(column, 5);
      return { shares: of.map((group, at) => (group + 0.15 + 0.7 * scatter(at, seed)) / names.length), ticks: names.map((name, at) => [(at + 0.5) / names.length, name]) };
    }
    const [low, high] = extent(column.values);
    const start = column.values.every(Number.isFinite) ? 0 : 0.12;
    const share = (value) => (Number.isFinite(value) ? start + (1 - start) * (high > low ? (value - low) / (high - low) : 0.5) : 0);
    const ticks = [low, (low + high) / 2, high].map((value) => [share(value), format.number(value)]);
    return { shares: column.values.map(share), ticks: start ? [[0, "none"], ...ticks] : ticks };
  }

  groups(key, count) {
    const column = this.session.find(this.selects[key].value);
    return column ? bins(column, count) : { names: [""], of: this.session.items.map(() => 0) };
  }

  draw() {
    const colour = this.groups("colour", 5);
    this.legend.replaceChildren(legend(colour.names));
    const { clientWidth: width, clientHeight: height } = this.area;
    if (!width || !this.selects.x.length) return;
    const context = Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const [x, y, across, down] = [this.axis("x", 0.7548777), this.axis("y", 0.5698403), this.groups("across", 4), this.groups("down", 4)];
    const [wide, high] = [(width - LEFT) / across.names.length, (height - TOP - BOTTOM) / down.names.length];
    const left = (bin, share) => LEFT + bin * wide + PAD + share * (wide - 2 * PAD);
    const top = (bin, share) => TOP + (bin + 1) * high - PAD - share * (high - 2 * PAD);
    const style = getComputedStyle(this.area);
    Object.assign(context, { font: "11px sans-serif", fillStyle: style.color, strokeStyle: style.borderTopColor, textAlign: "center", textBaseline: "middle" });
    across.names.forEach((name, column) => {
      context.fillText(name.slice(0, 30), left(column, 0.5), 10, wide - 6);
      if (wide > 110) for (const [share, text] of x.ticks) context.fillText(text.slice(0, 16), left(column, share), height - 10, wide / x.ticks.length);
      down.names.forEach((_, row) => context.strokeRect(LEFT + column * wide + 2.5, TOP + row * high + 2.5, wide - 5, high - 5));
    });
    down.names.forEach((name, row) => {
      context.textAlign = "left";
      context.fillText(name.slice(0, 20), 0, top(row, 0.75), LEFT - 6);
      context.textAlign = "right";
      if (high > 60) for (const [share, text] of y.ticks) context.fillText(text.slice(0, 14), LEFT - 3, top(row, share));
    });
    this.points = x.shares.map((share, at) => [left(across.of[at], share), top(down.of[at], y.shares[at])]);
    const size = this.points.length > 3000 ? 3 : 6;
    context.globalAlpha = 0.75;
    this.points.forEach(([a, b], at) => {
      context.fillStyle = COLOURS[colour.of[at] % COLOURS.length];
      context.fillRect(a - size / 2, b - size / 2, size, size);
    });
    this.mark(...this.marked);
  }

  /** Rings the selected example and its counterfactual, without drawing the points again. */
  mark(...places) {
    this.marked = places;
    this.rings.forEach((ring, which) => {
      const point = this.points?.[places[which]];
      ring.hidden = !point;
      if (point) Object.assign(ring.style, { left: `${point[0]}px`, top: `${point[1]}px` });
    });
  }

  nearest({ offsetX, offsetY }) {
    const distances = this.points.map(([a, b]) => Math.hypot(a - offsetX, b - offsetY));
    return distances.reduce((best, distance, at) => (distance < distances[best] ? at : best), 0);
  }
}
