// The threshold that applies to each example. Every workspace takes a two-class model's decisions from here.

import { EQUAL, optimise } from "./fairness.js";
import { Ranking } from "./metrics.js";
import { slicesOf } from "./slices.js";
import { percent } from "./widgets.js";

/** @type {Record<string, string>} */
const MEASURES = { parity: "rates of positive predictions", opportunity: "recalls", accuracy: "accuracies" };

/**
 * With every digit that it needs, so that typing it in gives the same decisions.
 * @param {number} threshold
 */
export const spelled = (threshold) =>
  Number(threshold.toFixed(2)) === threshold ? threshold.toFixed(2) : String(threshold);

/**
 * For each model: a threshold for each example, and what there is to say about them.
 * @param {any} session
 * @returns {{of: number[], note: string}[]}
 */
export function thresholdsOf(session) {
  /** @type {{items: import("./edits.js").Item[], models: object[], view: Record<string, any>}} */
  const { items, models, view } = session;
  const truths = view.strategy ? session.truths?.truths : null;
  if (!truths) return models.map(() => ({ of: items.map(() => view.threshold), note: "" }));
  // The predicted class follows from the thresholds, so it cannot also decide which one applies.
  const keys = view.strategy === "single" ? [] : [view.by, view.andBy].filter((key) => !key?.startsWith("class:"));
  const columns = keys.map((key) => session.find(key)).filter(Boolean);
  /** @type {{places: number[]}[]} */
  const slices = slicesOf([...items.keys()], columns).slice(columns.length ? 1 : 0);
  const usable = (/** @type {number} */ place) => truths[place] < 2 && items[place].results.length;
  const parts = slices.filter(({ places }) => places.some(usable));
  return models.map((_, model) => {
    const rankings = parts.map(({ places }) => {
      const known = places.filter(usable);
      const scores = known.map((place) => items[place].results[model].prediction[1]);
      return new Ranking(
        known.map((place) => truths[place]),
        scores,
      );
    });
    const chosen = parts.length ? optimise(rankings, view.strategy, view.ratio) : [];
    const of = items.map(() => view.threshold);
    for (const [at, { places }] of parts.entries()) for (const place of places) of[place] = chosen[at];
    const rates = rankings.map((ranking, at) => ranking.at(chosen[at]));
    return { of, note: noteOn(rates, view.strategy, session.modelName(model)) };
  });
}

/**
 * @param {Record<string, number>[]} rates
 * @param {keyof typeof EQUAL} strategy
 * @param {string} model
 */
function noteOn(rates, strategy, model) {
  if (!EQUAL[strategy]) return "";
  if (rates.length < 2) return "Slice by a feature: there are no groups to make equal yet.";
  const measures = rates.map((each) => each[EQUAL[strategy]]).filter(Number.isFinite);
  const [low, high] = [Math.min(...measures), Math.max(...measures)].map(percent);
  const isTrivial = [0, 1].some((rate) => rates.every(({ positiveRate }) => positiveRate === rate));
  const trivial = " Every example gets the same class: the scores allow nothing cheaper that is as equal.";
  return `The slices' ${MEASURES[strategy]} under ${model} range from ${low} to ${high}.${isTrivial ? trivial : ""}`;
}
