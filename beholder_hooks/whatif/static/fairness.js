// A threshold for each slice. The cost of one is `ratio` for each false positive and 1 for each false negative.

const GRID = Array.from({ length: 101 }, (_, at) => at / 100);
const TOLERANCE = 0.02;
const EQUAL = { parity: "positiveRate", opportunity: "recall", accuracy: "accuracy" };

const least = (items, ...keys) =>
  items.reduce((a, b) => {
    const gap = keys.map((key) => key(b) - key(a)).find((each) => Math.abs(each) > 1e-12);
    return gap < 0 ? b : a;
  });

export function optimise(rankings, strategy, ratio) {
  const options = rankings.map((ranking) =>
    GRID.map((threshold) => {
      const rates = ranking.at(threshold);
      return { threshold, cost: ratio * rates.fp + rates.fn, measure: rates[EQUAL[strategy]] };
    }),
  );
  const [cost, central] = [(option) => option.cost, (option) => Math.abs(option.threshold - 0.5)];
  const total = (chosen) => chosen.reduce((sum, option) => sum + option.cost, 0);
  let chosen = options.map((own) => least(own, cost, central));
  if (strategy === "single") chosen = least(GRID.map((_, at) => options.map((own) => own[at])), total, ([option]) => central(option));
  if (EQUAL[strategy]) {
    // For each common target, each slice's cheapest threshold near it; then the cheapest target that all come near.
    // A slice without positives has no recall, and keeps its cheapest threshold.
    const miss = (option, target) => Math.max(Math.abs(option.measure - target) - TOLERANCE / 2, 0) || 0;
    const candidates = GRID.map((target) => {
      const picks = options.map((own) => least(own, (option) => miss(option, target), cost, central));
      // A slice of a few examples cannot come nearer than one example's share.
      const excess = picks.map((pick, at) => Math.max(miss(pick, target) - 0.5 / size(rankings[at], strategy), 0));
      return { picks, excess: Math.max(...excess) };
    });
    chosen = least(candidates, ({ excess }) => excess, ({ picks }) => total(picks)).picks;
  }
  return chosen.map((option) => option.threshold);
}

const size = ({ positives, negatives }, strategy) => positives.length + (strategy === "opportunity" ? 0 : negatives.length);
