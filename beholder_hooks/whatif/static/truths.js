// Matches the values of a ground truth to a model's classes, and says whatever had to be guessed or left out.

import * as format from "../shared/format.js";
import { listed } from "./classes.js";

/**
 * @typedef {import("./classes.js").Classes} Classes
 * @typedef {string | number | null} Value
 * @typedef {object} Group The examples of one value, however it is spelled.
 * @property {string | number} value
 * @property {string[]} spellings
 * @property {number[]} places
 * @typedef {{at: number[], how?: string}} Match A class or -1 for each group, and the rule if it is a guess.
 * @typedef {object} Truths
 * @property {number[]} truths Each example's class or amount; NaN where it has none.
 * @property {{value: string, count: number, at: number}[]} pairs
 * @property {string[]} notes
 */

const MOST = 0.8; // of the examples: if that many fit a rule, the others are strays
const NUMBER = /^\s*[+-]?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?\s*$/i;

const asNumber = (/** @type {Value} */ value) =>
  typeof value === "string" && NUMBER.test(value) ? Number(value) : value;
const sizeOf = (/** @type {Group[]} */ groups) => groups.reduce((sum, { places }) => sum + places.length, 0);
const quoted = (/** @type {unknown} */ value) =>
  typeof value === "string" ? `"${value.slice(0, 40)}"` : String(value);

/**
 * For a regression.
 * @param {Value[]} values
 * @returns {Truths}
 */
export function amountsOf(values) {
  const truths = values.map(asNumber).map((value) => (Number.isFinite(value) ? Number(value) : Number.NaN));
  const odd = groupsOf(values, false).filter(({ value }) => !Number.isFinite(value));
  return { truths, pairs: [], notes: leftOut(values, odd, "is no finite number") };
}

/**
 * @param {Value[]} values
 * @param {Classes} classes
 * @param {number[]} predicted Each example's best class, which settles a doubt about the numbering.
 * @param {Map<string, number>} chosen The user's own matches.
 * @returns {Truths}
 */
export function classesOf(values, classes, predicted, chosen) {
  const groups = groupsOf(values, !classes.caseCounts);
  const guess = match(groups, classes, predicted);
  const at = groups.map(({ value }, which) => chosen.get(String(value)) ?? guess.at[which]);
  const how = at.some((each, which) => each !== guess.at[which]) ? "As you chose" : guess.how;
  const truths = values.map(() => Number.NaN);
  for (const [which, { places }] of groups.entries()) {
    for (const place of at[which] < 0 ? [] : places) truths[place] = at[which];
  }
  const matched = groups.flatMap(({ value }, which) =>
    classes.names[at[which]] === undefined ? [] : [`${value} is ${classes.names[at[which]]}`],
  );
  const known = truths.filter(Number.isFinite).length;
  const right = truths.filter((truth, place) => truth === predicted[place]).length / known;
  const spelled = groups.filter(({ spellings }) => spellings.length > 1);
  const unnamed = groups.filter((_, which) => at[which] >= classes.count).map(({ value }) => quoted(value));
  const unmatched = groups.filter((_, which) => at[which] < 0);
  const notes = [
    how && matched.length && `${how}: ${listed(matched)}.`,
    how && right < 1 / classes.count && "That makes the model worse than chance, so check it.",
    spelled.length && `Counted as one: ${listed(spelled.map(({ spellings }) => spellings.map(quoted).join(" and ")))}.`,
    unnamed.length && `The model never names ${listed(unnamed)}, so those examples count as errors.`,
    ...leftOut(values, unmatched, "matches no class"),
  ];
  const pairs = groups.map(({ value, places }, which) => ({
    value: String(value),
    count: places.length,
    at: at[which],
  }));
  return { truths, pairs, notes: notes.filter((note) => typeof note === "string") };
}

/**
 * In the order in which scikit-learn numbers classes. Each goes by its commonest spelling.
 * @param {Value[]} values
 * @param {boolean} foldCase
 * @returns {Group[]}
 */
function groupsOf(values, foldCase) {
  /** @type {Map<Value, {counts: Map<Value, number>, places: number[]}>} */
  const found = new Map();
  for (const [place, given] of values.entries()) {
    if (given === null || Number.isNaN(given)) continue;
    const value = asNumber(given);
    const key = typeof value === "string" && foldCase ? value.trim().toLowerCase() : value;
    const group = found.get(key) ?? { counts: new Map(), places: /** @type {number[]} */ ([]) };
    found.set(key, group);
    group.counts.set(value, (group.counts.get(value) ?? 0) + 1);
    group.places.push(place);
  }
  const groups = [...found.values()].map(({ counts, places }) => {
    const spellings = [...counts].sort((a, b) => b[1] - a[1]).map(([value]) => value ?? "");
    return { value: spellings[0], spellings: spellings.map(String), places };
  });
  const rank = (/** @type {Group} */ group) => Number(typeof group.value === "string");
  return groups.sort((a, b) => rank(a) - rank(b) || (a.value < b.value ? -1 : 1));
}

/**
 * By name if that works, then by number, and last in sorted order.
 * @param {Group[]} groups
 * @param {Classes} classes
 * @param {number[]} predicted
 * @returns {Match}
 */
function match(groups, classes, predicted) {
  const { count } = classes;
  const named = groups.map(({ value }) => classes.find(value));
  const whole = groups.filter(({ value }) => Number.isInteger(value));
  const isNumbered = sizeOf(whole) >= MOST * sizeOf(groups);
  if (named.every((at) => at >= 0)) return { at: named };
  if (named.some((at) => at >= 0)) {
    if (classes.partial) {
      return { at: named.map((at, which) => (at < 0 ? count + which : at)) };
    }
    const free = classes.names.map((_, at) => at).filter((at) => !named.includes(at));
    if (!isNumbered && free.length === 1 && groups.length === count) {
      return { at: named.map((at) => (at < 0 ? free[0] : at)), how: "One value and one class were left to pair" };
    }
    if (!isNumbered || !free.length) return { at: named };
  }
  const numbered = isNumbered && byNumber(groups, classes, predicted);
  if (numbered) return numbered;
  const common = groups.toSorted((a, b) => b.places.length - a.places.length).slice(0, count);
  if (common.length < count || sizeOf(common) < MOST * sizeOf(groups)) return { at: named };
  const ordered = new Map(groups.filter((group) => common.includes(group)).map((group, at) => [group, at]));
  return { at: groups.map((group) => ordered.get(group) ?? -1), how: "Taken in sorted order" };
}

/**
 * Class numbers may start anywhere, and a sample may lack the first or the last.
 * @param {Group[]} groups
 * @param {Classes} classes
 * @param {number[]} predicted
 * @returns {Match | null}
 */
function byNumber(groups, { count, unnumbered }, predicted) {
  const from = (/** @type {number} */ first) =>
    groups
      .map(({ value }) => Number(value) - first)
      .map((at) => (Number.isInteger(at) && at >= 0 && at < count ? at : -1));
  const fitting = (/** @type {number} */ first) => from(first).flatMap((at, which) => (at < 0 ? [] : [groups[which]]));
  const counted = (/** @type {number} */ first) => ({ at: from(first), how: `Taken as counted from ${first}` });
  const plain = unnumbered ? counted(0) : { at: from(0) };
  const [low, high] = [groups[0].value, groups[groups.length - 1].value].map(Number);
  if (fitting(low).length < groups.length) {
    // Some are strays, such as -1 for "not labelled". With a value for each class, they may also be -1 and 1.
    if (groups.length === count) return null;
    const [zero, one] = [fitting(0), fitting(1)];
    if (zero.length === count && one.length < count) return plain;
    if (groups.length > count || Math.max(sizeOf(zero), sizeOf(one)) < MOST * sizeOf(groups)) return null;
    return sizeOf(one) > sizeOf(zero) ? counted(1) : plain;
  }
  if (low === 0) return plain;
  const usual = [0, 1, low].find((first) => first <= low && high - first < count) ?? low;
  if (groups.length === 1 && count === 2) return counted(usual); // agreement would only flatter the model
  /** @type {Map<number, number>} How many predictions are right under each first number. */
  const right = new Map();
  for (const { value, places } of groups) {
    for (const first of places.map((place) => Number(value) - predicted[place])) {
      if (first <= low && high - first < count) right.set(first, (right.get(first) ?? 0) + 1);
    }
  }
  const [best, most] = [...right].reduce((a, b) => (b[1] > a[1] ? b : a), [usual, 0]);
  if (most <= 2 * (right.get(usual) ?? 0) || most < sizeOf(groups) / count) return counted(usual);
  return { at: from(best), how: `Taken as counted from ${best}, which fits the predictions best` };
}

/**
 * @param {Value[]} values
 * @param {Group[]} groups
 * @param {string} why
 */
function leftOut(values, groups, why) {
  const examples = (/** @type {number} */ count) => `${format.count(count)} ${count === 1 ? "example" : "examples"}`;
  const missing = values.filter((value) => value === null || Number.isNaN(value)).length;
  const names = groups.toSorted((a, b) => b.places.length - a.places.length).map(({ value }) => quoted(value));
  return [
    ...(groups.length ? [`Left out: ${examples(sizeOf(groups))} whose ground truth ${why} (${listed(names)}).`] : []),
    ...(missing ? [`Left out: ${examples(missing)} without a ground truth.`] : []),
  ];
}
