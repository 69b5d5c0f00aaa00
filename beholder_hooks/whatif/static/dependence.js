// Partial dependence: how the mean prediction moves when one feature is set to each of several values.

import { el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { nameOf, tally } from "./bins.js";
import { copyOf } from "./edits.js";
import { extent, spelledApart } from "./scales.js";
import { argmax } from "./session.js";
import { barChart, button, field, legend, lineChart, table } from "./widgets.js";

const POINTS = 10;

export class Dependence {
  /** `selected()` gives the item that the editor shows. */
  constructor(app, session, selected) {
    Object.assign(this, { app, session, selected });
    this.varied = el("select", { onchange: () => this.choose() });
    this.chart = el("div", { className: "dependence" });
    const buttons = [button("This example", () => this.ask(selected())), button("All examples", () => this.ask(null))];
    const controls = el("div", { className: "row" }, field("Feature to vary", this.varied), ...buttons);
    this.node = el("div", {}, el("h3", {}, "Partial dependence"), controls, this.chart);
  }

  choose() {
    this.session.choose({ varied: this.varied.value });
    this.update();
  }

  /** An answer, drawn or still awaited, holds only for the values and the example that it was asked for. */
  holds(question) {
    const { item, version, key } = question;
    return (
      question === this.question &&
      key === this.varied.value &&
      version === this.session.version &&
      (!item || item === this.selected())
    );
  }

  update() {
    const { features, truth, view } = this.session;
    const chosen =
      features.find(({ key }) => key === view.varied) ?? features.find((column) => column !== truth) ?? truth;
    setOptions(
      this.varied,
      features.map(({ key, label }) => [key, label]),
      chosen?.key,
    );
    if (this.question && !this.holds(this.question)) this.clear();
  }

  clear() {
    this.question = null;
    this.chart.replaceChildren();
  }

  ask(item) {
    const { session } = this;
    const question = (this.question = { item, version: session.version, key: this.varied.value });
    const wanted = () => this.holds(question);
    this.chart.replaceChildren(el("p", { className: "hint" }, "Predicting…"));
    this.app.attempt(async () => {
      try {
        const drawn = await partialDependence(
          session,
          session.find(question.key),
          item ? [item] : [...session.items],
          wanted,
        );
        if (!wanted()) return;
        this.chart.replaceChildren(...drawn);
        this.chart.scrollIntoView({ block: "nearest" });
      } catch (error) {
        if (!wanted()) return;
        this.clear();
        throw error;
      }
    });
  }
}

/** Numbers across the range, unless the column has only a few categories: a model may know no others. */
function valuesOf(session, column, kind) {
  const common = tally(column.values).map(([value]) => value);
  const isCategorical =
    !column.isNumber || session.schema.some(({ name, categories }) => name === column.label && categories);
  if (isCategorical) return { values: common.slice(0, POINTS), isCategorical, distinct: common.length };
  const [low, high] = extent(column.values);
  const steps = Array.from({ length: POINTS }, (_, at) => low + ((high - low) * at) / (POINTS - 1));
  return { values: [...new Set(kind === "int64" ? steps.map(Math.round) : steps)] };
}

async function partialDependence(session, column, items, wanted) {
  const name = column.label;
  const like = session.items.find(({ features }) => features[name]?.values.length)?.features[name];
  if (!like || typeof like.values[0] === "object") throw new Error(`${name} has no values that can be varied.`);
  const { values, isCategorical, distinct } = valuesOf(session, column, like.kind);
  const varied = (value) =>
    items.map(({ features }) =>
      copyOf({ ...features, [name]: { ...like, values: [value, ...(features[name]?.values.slice(1) ?? [])] } }),
    );
  const answers = await session.asker.ask(values.flatMap(varied), session.schema, wanted);
  if (!answers) return [];
  const total = (_, at) => items.reduce((sum, item) => sum + (item.results[0]?.prediction[at] ?? 0), 0);
  const target = session.isRegression ? null : session.isBinary ? 1 : argmax(answers[0][0].prediction.map(total));
  const mean = (results) => results.reduce((sum, { prediction }) => sum + (target === null ? prediction : prediction[target]), 0) / results.length;
  const means = answers.map((results) => values.map((_, at) => mean(results.slice(at * items.length, (at + 1) * items.length))));
  const models = answers.map((_, at) => session.modelName(at));
  const scope = items.length > 1 ? `Mean of ${format.count(items.length)} examples` : "This example";
  const y = target === null ? "prediction" : `score of ${session.classes.names[target] ?? `class ${target}`}`;
  const names = isCategorical ? values.map(nameOf) : spelledApart(values, 5);
  const cut = distinct > POINTS ? `, the ${POINTS} commonest of ${format.count(distinct)} values` : "";
  const chart = isCategorical
    ? barChart({
        title: `${scope}: ${y} by ${name}${cut}`,
        names,
        lists: means,
        spell: (value) => (target === null ? spelledApart([value], 4)[0] : value.toFixed(3)),
      })
    : lineChart({
        title: scope,
        x: name,
        y,
        whole: like.kind === "int64",
        lines: means.map((line) => line.map((each, at) => [values[at], each])),
      });
  const rows = names.map((value, at) => [value, ...means.map((line) => format.number(line[at], 5))]);
  return [chart, legend(models), el("details", {}, el("summary", {}, "As a table"), table([name, ...models], rows))];
}
