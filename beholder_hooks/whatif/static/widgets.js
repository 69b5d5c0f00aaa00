// Small parts that the workspaces share.

import { el, setOptions, svg } from "../shared/dom.js";
import { axisOf, extent } from "./scales.js";

export const COLOURS = ["#3b82d6", "#e8762b", "#2aa876", "#cc5fa0", "#b59a1a", "#56b4e9", "#8a63d2", "#d6453d", "#7a8b3a", "#8d6e63", "#17a2b8", "#777"];

export function field(label, control) {
  control.setAttribute("aria-label", label);
  return el("label", { className: "field" }, el("span", {}, label), control);
}

export const button = (text, onclick, properties = {}) => el("button", { type: "button", onclick, ...properties }, text);

/** A menu for one of the session's choices. `offer()` sets its options, and shows `usual` unless the choice is among them. */
export function menu(session, key, onChange) {
  const select = el("select");
  select.onchange = () => {
    session.choose({ [key]: select.value });
    onChange();
  };
  select.offer = (options, usual = "") => {
    const chosen = session.view[key];
    setOptions(select, options, options.some((option) => [option].flat()[0] === chosen) ? chosen : usual);
  };
  return select;
}

export const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "–");

export function table(head, rows, className = "") {
  const cells = (row, tag) => row.map((cell, at) => el(at ? tag : "th", {}, cell));
  const body = rows.map((row) => el("tr", {}, ...cells(row, "td")));
  return el("table", { className }, el("thead", {}, el("tr", {}, ...cells(head, "th"))), el("tbody", {}, ...body));
}

export const legend = (names) =>
  el("div", { className: "legend" }, ...names.map((name, at) => el("span", {}, el("i", { style: `background: ${COLOURS[at % COLOURS.length]}` }), name)));

/** `lines` are lists of [x, y]. `x` and `y` are the axes' titles. */
export function lineChart({ title, lines, x, y, marks = [], square = false, whole = false }) {
  const points = lines.flat();
  const [xs, ys] = [0, 1].map((axis) => (square ? [0, 1] : extent(points.map((point) => point[axis]))));
  const [across, up] = [axisOf(xs, square ? 2 : 4, whole), axisOf(ys, square ? 2 : 4)];
  const left = 26 + 6.5 * Math.max(...up.ticks.map(({ text }) => text.length));
  const [width, height, right, bottom] = [square ? 250 : 480, 220, square ? 22 : 36, 38];
  const [placeX, placeY] = [
    (share) => left + share * (width - left - right),
    (share) => 8 + (1 - share) * (height - bottom - 8),
  ];
  const place = ([a, b]) => [placeX(across.share(a)), placeY(up.share(b))];
  const text = (content, a, b, anchor, more) => svg("text", { x: a, y: b, "text-anchor": anchor, ...more }, content);
  const chart = svg(
    "svg",
    { width, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title },
    ...up.ticks.flatMap((tick) => [
      svg("path", { class: "rule", d: `M${left} ${placeY(tick.share)}H${width - right}` }),
      text(tick.text, left - 5, placeY(tick.share) + 4, "end"),
    ]),
    ...across.ticks.map((tick) => text(tick.text, placeX(tick.share), height - 23, "middle")),
    text(x, placeX(0.5), height - 5, "middle", { class: "title" }),
    text(y, -placeY(0.5), 11, "middle", { class: "title", transform: "rotate(-90)" }),
    ...lines.map((line, at) => {
      const corners = [...new Set(line.map((point) => place(point).map(Math.round).join()))];
      return svg("polyline", { points: `${corners[0]} ${corners.join(" ")}`, stroke: COLOURS[at % COLOURS.length] });
    }),
    ...marks.map((point, at) => svg("circle", { cx: place(point)[0], cy: place(point)[1], r: 4, fill: COLOURS[at] })),
  );
  return el("figure", {}, el("figcaption", {}, el("b", {}, title)), chart);
}

/** A bar for each name in each of `lists`. Categories have no order that a line could follow, and may have long names. */
export function barChart({ title, names, lists, spell }) {
  const [low, high] = extent([0, ...lists.flat()]);
  const share = (amount) => `${(100 * amount) / (high - low || 1)}%`;
  const bar = (value, at) => {
    const style = `margin-left: ${share(Math.min(value, 0) - low)}; width: ${share(Math.abs(value))}; background: ${COLOURS[at]}`;
    return el("div", {}, el("i", { style }));
  };
  const rows = names.flatMap((name, row) => [
    el("span", {}, name),
    el("span", {}, ...lists.map((list, at) => bar(list[row], at))),
    el("span", {}, ...lists.map((list) => el("div", {}, spell(list[row])))),
  ]);
  return el("figure", {}, el("figcaption", {}, el("b", {}, title)), el("div", { className: "bars" }, ...rows));
}
