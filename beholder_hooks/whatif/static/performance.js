// The performance workspace: errors against a ground truth, by slice.

import { el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { optimise } from "./fairness.js";
import { Ranking, confusion, errors, rates as ratesOf } from "./metrics.js";
import { argmax } from "./session.js";
import { slicesOf, truthsOf } from "./slices.js";
import { button, field, legend, lineChart, percent, table } from "./widgets.js";

const STRATEGIES = [
  ["", "The slider's threshold"],
  ["single", "One threshold, least cost"],
  ["each", "Each slice's least cost"],
  ["parity", "Demographic parity"],
  ["opportunity", "Equal opportunity"],
  ["accuracy", "Equal accuracy"],
];
const RATES = { accuracy: "Accuracy", positiveRate: "Predicted positive", precision: "Precision", recall: "Recall", fpr: "False positive rate" };
const MOST_CLASSES = 25; // in a confusion matrix

export class Performance {
  constructor(app, session) {
    Object.assign(this, { session, chosen: 0 });
    [this.truth, this.by, this.andBy] = [0, 1, 2].map(() => el("select", { onchange: () => this.slice() }));
    this.strategy = el("select", { onchange: () => this.show() });
    setOptions(this.strategy, STRATEGIES, "");
    this.ratio = el("input", { type: "number", min: 0, step: "any", value: 1, title: "The cost of a false positive over that of a false negative" });
    this.ratio.onchange = () => this.show((this.strategy.value ||= "single"));
    this.threshold = el("input", { type: "range", min: 0, max: 1, step: 0.01, value: 0.5, oninput: () => this.show((this.strategy.value = "")) });
    this.binary = el("div", { className: "row" }, field("Threshold", this.threshold), field("Thresholds", this.strategy), field("Cost ratio", this.ratio));
    [this.note, this.summary, this.detail] = [el("p", { className: "hint" }), el("div", { className: "summary" }), el("div", { className: "detail" })];
    const choices = el("div", { className: "row" }, field("Ground truth", this.truth), field("Slice by", this.by), field("And by", this.andBy));
    this.node = el("div", { className: "pane" }, el("div", { className: "choices" }, choices, this.binary), this.note, this.detail, this.summary);
  }

  update() {
    const options = (columns) => [["", "(none)"], ...columns.map(({ key, label }) => [key, label])];
    setOptions(this.truth, options(this.session.features), this.session.truth);
    for (const select of [this.by, this.andBy]) setOptions(select, options(this.session.columns), select.value);
    this.binary.hidden = !this.session.isBinary;
    this.slice();
  }

  slice() {
    const { session } = this;
    const column = session.find((session.truth = this.truth.value));
    const { truths, how } = column ? truthsOf(session, column) : { truths: [] };
    const places = truths.flatMap((truth, at) => (Number.isFinite(truth) && session.items[at].results.length ? [at] : []));
    const left = session.items.length - places.length;
    const leftOut = left ? ` ${format.count(left)} examples have no usable ground truth or no prediction, and are left out.` : "";
    this.note.textContent = column ? how + leftOut : "Choose the feature that holds the ground truth.";
    const by = [this.by, this.andBy].map(({ value }) => session.find(value)).filter(Boolean);
    this.slices = (places.length ? slicesOf(places, by) : []).map((slice) => {
      const own = slice.places.map((at) => truths[at]);
      const predictions = session.models.map((_, model) => slice.places.map((at) => session.items[at].results[model].prediction));
      const rankings = session.isBinary && predictions.map((each) => new Ranking(own, each.map((scores) => scores[1])));
      return { name: slice.name, truths: own, predictions, rankings };
    });
    this.chosen = 0;
    this.show();
  }

  /** For each slice and model. "All" adds up its slices, which may each have their own threshold. */
  rates() {
    const parts = this.slices.length > 1 ? this.slices.slice(1) : this.slices;
    const byModel = this.session.models.map((_, model) => {
      const rankings = parts.map((slice) => slice.rankings[model]);
      const thresholds = this.strategy.value ? optimise(rankings, this.strategy.value, Math.max(this.ratio.valueAsNumber, 0) || 0) : rankings.map(() => this.threshold.valueAsNumber);
      const own = rankings.map((ranking, at) => ({ ...ranking.at(thresholds[at]), threshold: thresholds[at].toFixed(2) }));
      const sums = ["tn", "fp", "fn", "tp"].map((cell) => own.reduce((sum, each) => sum + each[cell], 0));
      return [{ ...ratesOf(...sums), threshold: new Set(thresholds).size > 1 ? "by slice" : own[0].threshold }, ...own];
    });
    return this.slices.map((_, at) => byModel.map((rates) => rates[at]));
  }

  show() {
    const { session, slices } = this;
    if (!slices.length) return [this.summary, this.detail].forEach((node) => node.replaceChildren());
    const rates = session.isBinary && this.rates();
    const figures = (slice, at, model) => {
      if (session.isRegression) return Object.entries(errors(slice.truths, slice.predictions[model])).map(([name, value]) => [name, format.number(Number.isFinite(value) ? value : null, 4)]);
      if (!rates) return [["Accuracy", percent(slice.truths.filter((truth, i) => truth === argmax(slice.predictions[model][i])).length / slice.truths.length)]];
      const own = rates[at][model];
      const fixed = (value) => (Number.isFinite(value) ? value.toFixed(3) : "–");
      return [["Threshold", own.threshold], ...Object.entries(RATES).map(([key, name]) => [name, percent(own[key])]), ["F1", fixed(own.f1)], ["ROC AUC", fixed(slice.rankings[model].curves.auc)]];
    };
    const rows = slices.flatMap((slice, at) =>
      session.models.map((_, model) => {
        const pick = button(slice.name, () => this.show((this.chosen = at)), { "aria-pressed": at === this.chosen });
        return [model ? "" : pick, session.modelName(model), format.count(slice.truths.length), ...figures(slice, at, model).map(([, value]) => value)];
      }),
    );
    this.summary.replaceChildren(table(["Slice", "Model", "Examples", ...figures(slices[0], 0, 0).map(([name]) => name)], rows));
    this.detail.replaceChildren(...(session.isRegression ? [] : this.details(slices[this.chosen], rates[this.chosen])));
  }

  details({ name, truths, predictions, rankings }, rates) {
    const { session } = this;
    const matrices = predictions.map((each, model) => {
      const own = rates?.[model];
      const matrix = own ? [[own.tn, own.fp], [own.fn, own.tp]] : confusion(truths, each.map(argmax), session.classCount);
      const size = (at) => matrix[at].reduce((a, b) => a + b);
      const most = Math.min(Number(session.models[0].max_classes) || Infinity, MOST_CLASSES);
      const kept = matrix.map((_, at) => at).sort((a, b) => size(b) - size(a)).slice(0, own ? 2 : most).sort((a, b) => a - b);
      const rows = kept.map((a) => [session.className(a), ...kept.map((b) => el(a === b ? "b" : "span", {}, format.count(matrix[a][b])))]);
      const caption = ` ${session.modelName(model)}${kept.length < matrix.length ? `, the ${kept.length} commonest of ${matrix.length} classes` : ""}`;
      return el("figure", {}, el("figcaption", {}, el("b", {}, name), caption), table(["true \\ predicted", ...kept.map((at) => session.className(at))], rows, "confusion"));
    });
    if (!rankings || !rankings[0].positives.length || !rankings[0].negatives.length) return matrices;
    const chart = (title, key, x, y, mark) => lineChart({ title, x, y, square: true, lines: rankings.map(({ curves }) => curves[key]), marks: rates.map((each) => mark(each).map((v) => v || 0)) });
    return [
      el("div", {}, ...matrices),
      chart("ROC:", "roc", "false positive rate", "recall", (each) => [each.fpr, each.recall]),
      chart("Precision-recall:", "pr", "recall", "precision", (each) => [each.recall, each.precision]),
      legend(rankings.map(({ curves }, model) => `${session.modelName(model)}: average precision ${curves.averagePrecision.toFixed(3)}`)),
    ];
  }
}
