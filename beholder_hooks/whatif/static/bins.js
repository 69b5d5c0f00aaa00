// Groups a column's values: { names, of } with a group number for each example.

import * as format from "../shared/format.js";
import { extent } from "./widgets.js";

const isMissing = (value) => value === null || Number.isNaN(value);

export function tally(values) {
  const counts = new Map();
  for (const value of values) if (!isMissing(value)) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

/** Few distinct values keep their own groups. Many numbers get `count` equal ranges, and many texts an "other". */
export function bins(column, count, most = 10) {
  const { values, isNumber } = column;
  const common = tally(values).map(([value]) => value);
  let names, group;
  if (isNumber && common.length > most) {
    const [low, high] = extent(values);
    const edge = (at) => format.number(low + ((high - low) * at) / count);
    names = Array.from({ length: count }, (_, at) => `${edge(at)} to ${edge(at + 1)}`);
    group = (value) => Math.max(0, Math.min(count - 1, Math.floor((count * (value - low)) / (high - low))));
  } else {
    const kept = common.slice(0, most).sort((a, b) => (a < b ? -1 : 1));
    const places = new Map(kept.map((value, at) => [value, at]));
    names = [...kept.map(String), ...(common.length > most ? ["(other)"] : [])];
    group = (value) => places.get(value) ?? kept.length;
  }
  const missing = names.length;
  return { of: values.map((value) => (isMissing(value) ? missing : group(value))), names: values.some(isMissing) ? [...names, "(missing)"] : names };
}
