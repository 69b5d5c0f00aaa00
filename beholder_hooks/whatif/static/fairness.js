// A threshold for each slice. The cost of one is `ratio` for each false positive and 1 for each false negative.

export const EQUAL = { parity: "positiveRate", opportunity: "recall", accuracy: "accuracy" };
const TOLERANCE = 0.01; // between a slice's rate and the common target
const ROUNDING = 1e-12;

export function optimise(rankings, strategy, ratio) {
  const slices = rankings.map((ranking) => optionsOf(ranking, EQUAL[strategy], ratio));
  const chosen = slices.map((options) => options.reduce((a, b) => (b.cost < a.cost ? b : a)));
  // A slice without positives has no recall, and keeps its cheapest threshold.
  const bound = [...slices.keys()].filter((at) => Number.isFinite(chosen[at].measure));
  if (bound.length > 1) {
    // A slice of a few examples cannot come nearer than half of one example's share.
    const reach = (at) => Math.max(TOLERANCE, 0.5 / size(rankings[at], strategy));
    const sorted = bound.map((at) => ({ options: slices[at].sort((a, b) => a.measure - b.measure), reach: reach(at) }));
    nearestToEqual(sorted).forEach((option, which) => (chosen[bound[which]] = option));
  }
  return chosen.map(({ above, upTo }) => simplest(above, upTo));
}

const size = ({ positives, negatives }, strategy) => positives.length + (strategy === "opportunity" ? 0 : negatives.length);

/** One for each gap between two scores: any threshold `above` the one and `upTo` the next decides the same. */
function optionsOf(ranking, measure, ratio) {
  const scores = [...new Set(Float64Array.from([...ranking.negatives, ...ranking.positives]).sort()), Infinity];
  return scores.map((upTo, at) => {
    const [above, rates] = [scores[at - 1] ?? -Infinity, ranking.at(upTo)];
    const offCentre = Math.max(above - 0.5, 0.5 - upTo, 0); // settles ties
    return { above, upTo, cost: ratio * rates.fp + rates.fn + 1e-7 * offCentre, measure: rates[measure] };
  });
}

/** If no target is within reach of every slice, as with accuracies, the reach grows as little as it must. */
function nearestToEqual(slices) {
  const found = cheapestTarget(slices, 0);
  if (found) return found;
  let [short, enough] = [0, 1];
  while (enough - short > 1e-4) {
    const middle = (short + enough) / 2;
    if (cheapestTarget(slices, middle)) enough = middle;
    else short = middle;
  }
  return cheapestTarget(slices, enough);
}

/** Tries each target at which an option comes within reach. Returns an option of each slice, or null. */
function cheapestTarget(slices, slack) {
  const windows = slices.map(({ options, reach }) => new Window(options, reach + slack));
  const targets = Float64Array.from(
    windows.flatMap(({ options, reach }) => options.map(({ measure }) => measure - reach)),
  );
  let [best, least] = [null, Infinity];
  for (const target of new Set(targets.sort())) {
    const picks = windows.map((window) => window.cheapestNear(target));
    const cost = picks.reduce((sum, pick) => sum + (pick?.cost ?? Infinity), 0);
    if (cost < least) [best, least] = [picks, cost];
  }
  return best;
}

/** A sliding minimum over options that are sorted by their measure, for targets that only grow. */
class Window {
  constructor(options, reach) {
    Object.assign(this, { options, reach, next: 0, queue: [], head: 0 });
  }

  cheapestNear(target) {
    const { options, queue, reach } = this;
    for (; options[this.next]?.measure <= target + reach + ROUNDING; this.next++) {
      while (queue.length > this.head && queue.at(-1).cost >= options[this.next].cost) queue.pop();
      queue.push(options[this.next]);
    }
    while (queue[this.head]?.measure < target - reach - ROUNDING) this.head++;
    return queue[this.head];
  }
}

/** The number of fewest digits in this gap, nearest to 0.5. */
function simplest(above, upTo) {
  if (above < 0.5 && 0.5 <= upTo) return 0.5;
  for (let places = 2; places < 300; places++) {
    const steps = upTo < 0.5 ? Math.floor(upTo * 10 ** places) : Math.floor(above * 10 ** places) + 1;
    const threshold = Number(`${steps}e-${places}`);
    if (above < threshold && threshold <= upTo) return threshold;
  }
  return upTo;
}
