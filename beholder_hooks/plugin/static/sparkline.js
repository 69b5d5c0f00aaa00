// A figure's history, as a line small enough for a table's cell.

import { svg } from "./dom.js";

const [WIDTH, HEIGHT, MARGIN] = [44, 16, 2];

/**
 * @param {number[]} steps
 * @param {(number | string)[]} heights From 0 to 1. That of a figure that is not finite is a string, and a red dot.
 */
export function sparkline(steps, heights) {
  const length = steps[steps.length - 1] - steps[0];
  /** @param {number} at */
  const x = (at) => MARGIN + (WIDTH - 2 * MARGIN) * (length ? (steps[at] - steps[0]) / length : 1);
  const path = heights.map((height, at) => {
    if (typeof height !== "number") return "";
    const point = `${x(at).toFixed(1)} ${(HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * height).toFixed(1)}`;
    return typeof heights[at - 1] === "number" ? `L${point}` : `M${point}h0`;
  });
  const dots = heights.flatMap((height, at) =>
    typeof height === "number" ? [] : [svg("circle", { cx: x(at), cy: MARGIN, r: 1.5 })],
  );
  const box = { class: "sparkline", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  return svg("svg", { ...box, "aria-hidden": true }, svg("path", { d: path.join("") }), ...dots);
}
