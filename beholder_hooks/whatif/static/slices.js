// The examples that have both a prediction and a ground truth, whole and in slices.

import { bins, tally } from "./bins.js";

/** Each example's true class or number, NaN where it has none; and a line on how values were matched to classes. */
export function truthsOf(session, column) {
  if (session.isRegression) return { truths: column.values.map((value) => (typeof value === "number" ? value : NaN)), how: "" };
  const distinct = tally(column.values).map(([value]) => value).sort((a, b) => (a < b ? -1 : 1));
  const names = Array.from({ length: session.classCount }, (_, at) => session.className(at).toLowerCase());
  const direct = (value) => (Number.isInteger(value) && value in names ? value : names.indexOf(String(value).toLowerCase()));
  const inOrder = distinct.length === names.length && distinct.some((value) => direct(value) < 0);
  const classes = new Map(distinct.map((value, at) => [value, inOrder ? at : direct(value)]));
  const how = inOrder ? `Taken in sorted order: ${distinct.map((value, at) => `${value} is ${session.className(at)}`).join(", ")}.` : "";
  return { truths: column.values.map((value) => (classes.get(value) >= 0 ? classes.get(value) : NaN)), how };
}

/** "All", and then each slice that has examples, as { name, places }. */
export function slicesOf(places, columns) {
  const groups = columns.map((column) => bins(column, 4));
  const slices = new Map();
  for (const place of groups.length ? places : []) {
    const key = groups.reduce((sum, { of }) => sum * 100 + of[place], 0);
    if (!slices.has(key)) slices.set(key, { name: groups.map(({ names, of }) => names[of[place]]).join(" / "), places: [] });
    slices.get(key).places.push(place);
  }
  return [{ name: "All", places }, ...[...slices].sort((a, b) => a[0] - b[0]).map(([, slice]) => slice)];
}
