// Small parts that the workspaces share.

import { el, svg } from "../shared/dom.js";
import * as format from "../shared/format.js";

export const COLOURS = ["#3b82d6", "#e8762b", "#2aa876", "#cc5fa0", "#b59a1a", "#56b4e9", "#8a63d2", "#d6453d", "#7a8b3a", "#8d6e63", "#17a2b8", "#777"];

export function field(label, control) {
  control.setAttribute("aria-label", label);
  return el("label", { className: "field" }, el("span", {}, label), control);
}

export const button = (text, onclick, properties = {}) => el("button", { type: "button", onclick, ...properties }, text);

export const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "–");

export function table(head, rows, className = "") {
  const cells = (row, tag) => row.map((cell, at) => el(at ? tag : "th", {}, cell));
  const body = rows.map((row) => el("tr", {}, ...cells(row, "td")));
  return el("table", { className }, el("thead", {}, el("tr", {}, ...cells(head, "th"))), el("tbody", {}, ...body));
}

export const legend = (names) =>
  el("div", { className: "legend" }, ...names.map((name, at) => el("span", {}, el("i", { style: `background: ${COLOURS[at % COLOURS.length]}` }), name)));

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return low <= high ? [low, high] : [0, 1];
}

/** `lines` are lists of [x, y]. `names` replaces the numbers along the x axis. */
export function lineChart({ title, lines, x, y, names, marks = [], square = false }) {
  const [width, height, left, bottom] = [square ? 250 : 380, 210, 46, 36];
  const ranges = [0, 1].map((axis) => (square ? [0, 1] : extent(lines.flat().map((point) => point[axis]))));
  const share = (value, [low, high]) => (high > low ? (value - low) / (high - low) : 0.5);
  const place = ([a, b]) => [left + share(a, ranges[0]) * (width - left - 22), 8 + (1 - share(b, ranges[1])) * (height - bottom - 8)];
  const text = (content, [a, b], anchor, more) => svg("text", { x: a, y: b, "text-anchor": anchor, ...more }, content);
  const ticks = ([low, high]) => [...new Set([low, (low + high) / 2, high])];
  const across = (names ? names.map((_, at) => at) : ticks(ranges[0])).map((at) =>
    text(names ? names[at].slice(0, Math.floor(52 / names.length)) : format.number(at), [place([at, 0])[0], height - 21], "middle"),
  );
  const chart = svg(
    "svg",
    { width, height, role: "img", "aria-label": title },
    ...ticks(ranges[1]).flatMap((at) => [
      svg("path", { class: "rule", d: `M${left} ${place([0, at])[1]}H${width - 22}` }),
      text(format.number(at), [left - 5, place([0, at])[1] + 4], "end"),
    ]),
    ...across,
    text(x, [(width + left - 22) / 2, height - 4], "middle"),
    ...lines.map((line, at) => {
      const points = [...new Set(line.map((point) => place(point).map(Math.round).join()))];
      return svg("polyline", { points: points.join(" "), stroke: COLOURS[at % COLOURS.length] });
    }),
    ...marks.map((point, at) => svg("circle", { cx: place(point)[0], cy: place(point)[1], r: 4, fill: COLOURS[at] })),
  );
  return el("figure", {}, el("figcaption", {}, el("b", {}, title), ` ${y}`), chart);
}
