// Measures of a model's errors, defined as scikit-learn defines them. A score at the threshold counts as positive.

/** Sorted once, so that any threshold is a binary search. */
export class Ranking {
  constructor(truths, scores) {
    const side = (truth) => Float64Array.from(scores.filter((_, at) => truths[at] === truth)).sort();
    [this.negatives, this.positives] = [side(0), side(1)];
  }

  at(threshold) {
    const [tn, fn] = [this.negatives, this.positives].map((sorted) => {
      let [low, high] = [0, sorted.length];
      while (low < high) sorted[(low + high) >> 1] < threshold ? (low = ((low + high) >> 1) + 1) : (high = (low + high) >> 1);
      return low;
    });
    return rates(tn, this.negatives.length - tn, fn, this.positives.length - fn);
  }

  get curves() {
    if (this.drawn) return this.drawn;
    const { negatives, positives } = this;
    const [roc, pr] = [[[0, 0]], [[0, 1]]];
    let [auc, precision, n, p] = [0, 0, negatives.length, positives.length];
    while (n || p) {
      const score = Math.max(negatives[n - 1] ?? -Infinity, positives[p - 1] ?? -Infinity);
      while (negatives[n - 1] === score) n--;
      while (positives[p - 1] === score) p--;
      const [fp, tp, [x, y]] = [negatives.length - n, positives.length - p, roc.at(-1)];
      const [fpr, recall] = [fp / negatives.length, tp / positives.length];
      auc += ((fpr - x) * (recall + y)) / 2;
      precision += ((recall - y) * tp) / (tp + fp);
      roc.push([fpr, recall]);
      pr.push([recall, tp / (tp + fp)]);
    }
    return (this.drawn = { roc, pr, auc, averagePrecision: precision });
  }
}

export function rates(tn, fp, fn, tp) {
  const count = tn + fp + fn + tp;
  const [precision, recall] = [tp / (tp + fp), tp / (tp + fn)];
  return { tn, fp, fn, tp, precision, recall, accuracy: (tp + tn) / count, positiveRate: (tp + fp) / count, fpr: fp / (fp + tn), f1: (2 * tp) / (2 * tp + fp + fn) };
}

export function confusion(truths, predicted, classes) {
  const matrix = Array.from({ length: classes }, () => Array(classes).fill(0));
  truths.forEach((truth, at) => truth < classes && matrix[truth][predicted[at]]++);
  return matrix;
}

export function errors(truths, predictions) {
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  const misses = predictions.map((prediction, at) => prediction - truths[at]);
  const sizes = Float64Array.from(misses, Math.abs).sort();
  const [squared, centre] = [mean(misses.map((miss) => miss * miss)), mean(truths)];
  return {
    "Mean error": mean(misses),
    "Mean absolute error": mean(sizes),
    "Median absolute error": (sizes[(sizes.length - 1) >> 1] + sizes[sizes.length >> 1]) / 2,
    "Mean squared error": squared,
    "R²": 1 - squared / mean(truths.map((truth) => (truth - centre) ** 2)),
  };
}
