// The examples as they now are, with their predictions, as the rows of a table.

import { isChanged } from "./edits.js";

/**
 * @typedef {import("./csv.js").Cell} Cell
 * @param {any} session
 * @returns {Cell[][]}
 */
export function exampleRows(session) {
  /** @type {{items: import("./edits.js").Item[], schema: {name: string, type: string}[]}} */
  const { items, schema } = session;
  /** @type {{key: string, label: string, values: Cell[]}[]} */
  const answers = session.columns.filter((/** @type {{key: string}} */ { key }) => !key.startsWith("feature:"));
  const head = schema.map(({ name }) => name);
  for (let label of [...answers.map(({ label }) => label), "Edited"]) {
    while (head.includes(label)) label += " (new)"; // an earlier download may have been loaded
    head.push(label);
  }
  const rows = items.map((item, place) => [
    ...schema.map(({ name, type }) => cellOf(item.features[name], type)),
    ...answers.map(({ values }) => (item.edited ? null : values[place])), // those are of other values
    Number(isChanged(item, session.originals)),
  ]);
  return [head, ...rows];
}

/**
 * @param {import("./edits.js").Feature | undefined} feature
 * @param {string} type
 * @returns {Cell}
 */
function cellOf(feature, type) {
  const values = feature?.values.map((value) => value.base64 ?? value) ?? [];
  if (values.length !== 1) return values.length ? JSON.stringify(values) : null;
  const isText = feature?.kind === "bytes" && !(type === "bool" && /^(true|false)$/i.test(values[0]));
  return isText ? values[0] : { plain: String(values[0]) };
}
