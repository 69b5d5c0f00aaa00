// What a section's heading says beside its health pill: how old that is, and the extremes that a sample may miss.

import { el, fill } from "./dom.js";
import * as format from "./format.js";

const FAR = 2; // times the picture's largest magnitude

/** @typedef {{step: number, shape: number[], values: number[], at: number[][] | null, estimated: boolean}} Extremes */

/**
 * @param {HTMLElement} node
 * @param {{step: number, extremes: Extremes | null} | undefined} health
 * @param {{step: number, mode: string, sampled: string, extent: number[] | null, region: object | null} | null} picture
 * @param {(extremes: Extremes, end: number) => void} goTo `end` is 0 for the lowest value and 1 for the highest.
 */
export function extremes(node, health, picture, goTo) {
  const age = health && health.step !== picture?.step ? `at step ${format.count(health.step)}` : "";
  const whole = picture?.sampled && picture.mode === "current" ? health?.extremes : null;
  const shown = picture?.extent && !picture.region ? Math.max(...picture.extent.map(Math.abs)) : Infinity;
  const far = whole?.values.map((value) => Math.abs(value) > FAR * shown);
  fill(node, [age, whole, far], () => {
    if (!whole || !far) return age ? [age] : [];
    const [low, high] = whole.values.map((value, end) => {
      const [text, className] = [format.figure(value), far[end] ? "far" : ""];
      if (!whole.at) return el("span", { className }, text);
      const title = `Go to the ${end ? "highest" : "lowest"} value, at ${format.shape(whole.at[end])}`;
      return el("button", { className, title, onclick: () => goTo(whole, end) }, text);
    });
    const when = whole.step === health?.step ? "" : ` at step ${format.count(whole.step)}`;
    return [`${age && `${age}, `}${whole.estimated ? "at least" : "all values"}${when} `, low, " to ", high];
  });
}
