// The health map's judgements: which sizes its colours cover, and which keyframe a cell stands for.

const EXPLODED = 1e4; // times the largest size at the start
const HEADROOM = 30; // times that size, for the colours of a run that has exploded
const DECADES = 12; // the most that the colours cover

/** @typedef {[size: number | string, ...nonFinite: number[]] | null} Cell */

/** @param {Cell | undefined} cell */
const sizeOf = (cell) => (typeof cell?.[0] === "number" && cell[0] > 0 ? [cell[0]] : []);

/**
 * An explosion is left out, or all the healthy steps before it would be black.
 * @param {Cell[][]} rows
 */
export function colourRange(rows) {
  const byRow = rows.map((cells) => cells.flatMap(sizeOf));
  const sizes = byRow.flat().sort((a, b) => a - b);
  const [largest, start] = [sizes.at(-1) ?? 1, Math.max(...byRow.map((row) => row[0] ?? 0))];
  const isClipped = sizes.length > 0 && largest > EXPLODED * start;
  const high = isClipped ? (sizes.findLast((size) => size <= HEADROOM * start) ?? start) : largest;
  return { low: Math.max(sizes[0] ?? 1, high / 10 ** DECADES), high, isClipped };
}

/**
 * Of the keyframes before and after a cell's step, the one at which its tensor was most like it.
 * @param {number} column
 * @param {number[]} steps Of the columns.
 * @param {Cell[]} cells
 * @param {number[]} keyframes
 */
export function keyframeFor(column, steps, cells, keyframes) {
  const step = steps[column];
  const [before, after] = [keyframes.findLast((each) => each <= step), keyframes.find((each) => each >= step)];
  if (before === undefined || after === undefined) return before ?? after ?? null;
  /** @param {Cell | undefined} cell */
  const level = (cell) => (cell?.slice(1).some(Boolean) ? 1000 : Math.log10(sizeOf(cell)[0] ?? 1e-30));
  // The columns on the far side of each keyframe: trouble that lies between them may already be in it.
  const likeness = [steps.findLastIndex((each) => each <= before), steps.findIndex((each) => each >= after)];
  const [earlier, later] = likeness.map((at) => Math.abs(level(cells[at] ?? cells[column]) - level(cells[column])));
  if (Math.abs(earlier - later) > 0.5) return earlier < later ? before : after;
  return step - before <= after - step ? before : after;
}
