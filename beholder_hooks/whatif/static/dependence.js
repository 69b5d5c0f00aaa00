// Partial dependence: how the mean prediction moves when one feature is set to each of several values.

import { el } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { tally } from "./bins.js";
import { argmax } from "./session.js";
import { extent, legend, lineChart, table } from "./widgets.js";

const POINTS = 10;

export async function partialDependence(session, column, items) {
  const name = column.label;
  const like = session.items.find(({ features }) => features[name]?.values.length)?.features[name];
  if (!like || typeof like.values[0] === "object") throw new Error(`${name} has no values that can be varied.`);
  const [low, high] = extent(column.values);
  const steps = Array.from({ length: POINTS }, (_, at) => low + ((high - low) * at) / (POINTS - 1));
  const values = column.isNumber ? [...new Set(like.kind === "int64" ? steps.map(Math.round) : steps)] : tally(column.values).slice(0, POINTS).map(([value]) => value);
  const varied = (value) => items.map(({ features }) => ({ ...features, [name]: { ...like, values: [value, ...(features[name]?.values.slice(1) ?? [])] } }));
  const answers = await session.ask(values.flatMap(varied));
  const target = session.isRegression ? null : session.isBinary ? 1 : argmax(answers[0][0].prediction.map((_, at) => items.reduce((sum, item) => sum + (item.results[0]?.prediction[at] ?? 0), 0)));
  const mean = (results) => results.reduce((sum, { prediction }) => sum + (target === null ? prediction : prediction[target]), 0) / results.length;
  const means = answers.map((results) => values.map((_, at) => mean(results.slice(at * items.length, (at + 1) * items.length))));
  const models = answers.map((_, at) => session.modelName(at));
  const chart = lineChart({
    title: items.length > 1 ? `Mean of ${format.count(items.length)} examples:` : "This example:",
    y: target === null ? "prediction" : `score of ${session.className(target)}`,
    x: name,
    names: column.isNumber ? null : values.map(String),
    lines: means.map((line) => line.map((each, at) => [column.isNumber ? values[at] : at, each])),
  });
  const rows = values.map((value, at) => [format.number(value, 5), ...means.map((line) => format.number(line[at], 5))]);
  return [chart, legend(models), el("details", {}, el("summary", {}, "As a table"), table([name, ...models], rows))];
}
