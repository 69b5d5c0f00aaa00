// A health pill: one stacked bar of a whole tensor's NaN, -Inf, negative, zero, positive and +Inf values.

import { el } from "./dom.js";
import * as format from "./format.js";

const PARTS = { nan: "NaN", neg_inf: "-Inf", negative: "negative", zero: "zero", positive: "positive", pos_inf: "+Inf" };

/** The bar, and a badge if there is a non-finite value anywhere, in the picture or not. */
export function pill(health, goTo) {
  if (!health?.count) return [];
  const present = Object.keys(PARTS).filter((part) => health[part]);
  const spell = (parts) => parts.map((part) => `${format.count(health[part])} ${PARTS[part]}`).join(", ");
  const moments = ["min", "max", "mean", "variance"].map((name) => `${name} ${format.number(health[name])}`);
  const title = `All values at step ${format.count(health.step)}: ${spell(present)}\n${moments.join(", ")}`;
  const parts = present.map((part) => el("i", { className: part, style: `flex-grow: ${health[part] / health.count}` }));
  const bar = el("span", { className: "pill", title, role: "img", "aria-label": title }, ...parts);
  if (!health.firstBad) return [bar];
  const bad = spell(present.filter((part) => part === "nan" || part.endsWith("inf")));
  const text = `${bad} at step ${format.count(health.step)}, first at ${format.shape(health.firstBad)}`;
  return [bar, el("button", { className: "whole badge", title: "Go to it", onclick: () => goTo(health.firstBad) }, text)];
}
