// The table in which one example's values are read and edited.

import { el } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { button, table } from "./widgets.js";

const MOST_SHOWN = 30; // values of one feature

/** Throws if the text is not of this kind. */
export function parse(text, kind, name) {
  if (kind === "bytes") return text;
  const trimmed = text.trim();
  if (kind === "int64" && /^[+-]?\d{1,19}$/.test(trimmed)) return Number.isSafeInteger(Number(trimmed)) ? Number(trimmed) : trimmed;
  if (kind === "float" && trimmed && Number.isFinite(Number(trimmed))) return Number(trimmed);
  throw new Error(`"${text}" is not ${kind === "int64" ? "a whole number" : "a number such as 1.5"}, which ${name} must be.`);
}

function shown(value, name) {
  if (typeof value !== "object") return String(value);
  return value.image ? el("img", { src: `data:${value.image};base64,${value.base64}`, alt: name }) : `${format.count(atob(value.base64).length)} bytes`;
}

/** `change(name, values)` takes a function that gives the new values, or null to delete the feature. */
export function valuesTable(session, item, other, change) {
  const attributed = item.results.map((_, at) => at).filter((at) => Object.keys(item.results[at].attributions).length);
  const names = [...new Set([...Object.keys(item.features), ...Object.keys(other?.features ?? {})])];
  const rows = names.map((name) => {
    const [own, theirs] = [item, other].map((each) => each?.features[name]?.values ?? []);
    const attributions = attributed.map((at) => [item.results[at].attributions[name] ?? []].flat().slice(0, MOST_SHOWN).map((each) => format.number(each)).join(", "));
    const differs = JSON.stringify(own) !== JSON.stringify(theirs);
    const counter = el(differs ? "mark" : "span", {}, ...theirs.slice(0, MOST_SHOWN).flatMap((value) => [shown(value, name), " "]));
    return [name, editors(name, item.features[name], change), ...attributions, ...(other ? [counter] : [])];
  });
  const head = attributed.map((at) => (item.results.length > 1 ? `Attribution (${session.modelName(at)})` : "Attribution"));
  return table(["Feature", "Values", ...head, ...(other ? ["Counterfactual"] : [])], rows, "values");
}

function editors(name, feature, change) {
  if (!feature) return "";
  const { kind, values } = feature;
  const editor = (value, at) => {
    const label = values.length > 1 ? `${name}, value ${at + 1}` : name;
    const input = el("input", { value, "aria-label": label });
    input.onchange = () => change(name, (now) => now.with(at, parse(input.value, kind, name)), false);
    const remove = button("×", () => change(name, (now) => (now.length > 1 ? now.toSpliced(at, 1) : null)), { "aria-label": `Delete ${label}` });
    return el("span", {}, typeof value === "object" ? shown(value, name) : input, remove);
  };
  const add = button("+", () => change(name, (now) => [...now, kind === "bytes" ? "" : 0]), { "aria-label": `Add a value to ${name}`, disabled: !kind });
  const node = el("div", {}, ...values.slice(0, MOST_SHOWN).map(editor), add);
  const rest = () => more.replaceWith(...values.map(editor).slice(MOST_SHOWN));
  const more = button(`${values.length - MOST_SHOWN} more`, rest);
  if (values.length > MOST_SHOWN) add.before(more);
  return node;
}
