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
  const basis = health.estimated ? ", estimated from a sample" : "";
  const title = `All values at step ${format.count(health.step)}${basis}: ${spell(present)}\n${moments.join(", ")}`;
  const parts = present.map((part) => el("i", { className: part, style: `flex-grow: ${health[part] / health.count}` }));
  const bar = el("span", { className: "pill", title, role: "img", "aria-label": title }, ...parts);
  const note = health.estimated ? [el("span", { className: "facts", title }, "estimated from a sample")] : [];
  if (!health.firstBad) return [bar, ...note];
  const bad = spell(present.filter((part) => part === "nan" || part.endsWith("inf")));
  const text = `${health.estimated ? "about " : ""}${bad} at step ${format.count(health.step)}, ${health.estimated ? "one" : "first"} at ${format.shape(health.firstBad)}`;
  return [bar, ...note, el("button", { className: "whole badge", title: "Go to it", onclick: () => goTo(health.firstBad) }, text)];
}
