// The loaded examples, their edits and their predictions. An item is { features, results, before, edited }.

import { post } from "../shared/api.js";

const BATCH = 500;
const BATCH_CHARACTERS = 8e6;

export const argmax = (scores) => scores.reduce((best, score, at) => (score > scores[best] ? at : best), 0);

/** The first value, as a number or a text. */
export function first(feature) {
  const value = feature?.values[0];
  if (value === undefined) return null;
  if (typeof value === "object") return value.image ? "(image)" : "(bytes)";
  return feature.kind === "bytes" ? value : Number(value);
}

export class Session {
  constructor(examples, onProgress) {
    this.items = examples.map((features) => ({ features, results: [], before: [], edited: false }));
    this.onProgress = onProgress;
    this.truth = "";
  }

  /** New models keep the examples and their edits. */
  useModels(models, labels) {
    [this.models, this.labels, this.classes] = [models, labels, []];
    this.isRegression = models[0].model_type === "regression";
    for (const item of this.items) Object.assign(item, { results: [], before: [] });
    this.changed();
  }

  changed() {
    this.cache = null;
  }

  get classCount() {
    return this.items.find((item) => item.results.length)?.results[0].prediction.length ?? 0;
  }

  get isBinary() {
    return this.classCount === 2 && !this.models[0].multi_class;
  }

  className(at) {
    const served = this.classes[at];
    return served === undefined || served === String(at) ? (this.labels[at] ?? `class ${at}`) : served;
  }

  modelName(at) {
    const names = this.models.map((model) => model.model_name);
    return names[at] && new Set(names).size === names.length ? names[at] : `model ${at + 1}`;
  }

  /** For each model, a result for each example. */
  async ask(examples) {
    const answers = [];
    try {
      for (const [at, model] of this.models.entries()) {
        const results = [];
        while (results.length < examples.length) {
          this.onProgress((at + results.length / examples.length) / this.models.length);
          let room = BATCH_CHARACTERS;
          const fits = (example, place) => (room -= JSON.stringify(example).length) > 0 || !place;
          const batch = examples.slice(results.length, results.length + BATCH).filter(fits);
          const reply = await post("predict", { model, examples: batch, classes: this.classes });
          this.classes = reply.classes;
          results.push(...reply.results);
        }
        answers.push(results);
      }
    } finally {
      this.onProgress(null);
    }
    // A model that names only its best classes may have named new ones in a later batch.
    for (const { prediction } of answers.flat()) while (prediction.length < this.classes.length) prediction.push(0);
    return answers;
  }

  /** Nothing changes unless every model answers, so a failure keeps the edits. */
  async predict() {
    const due = this.items.filter((item) => item.edited || !item.results.length);
    const sent = due.map((item) => item.features);
    const answers = await this.ask(sent);
    const widths = new Set(answers.flat().map(({ prediction }) => prediction.length));
    if (widths.size > 1) throw new Error(`The models give different numbers of classes: ${[...widths].join(" and ")}.`);
    due.forEach((item, at) => {
      Object.assign(item, { before: item.results, results: answers.map((each) => each[at]), edited: item.features !== sent[at] });
    });
    this.changed();
    if (this.labels.length && !this.isRegression && this.labels.length !== this.classCount) {
      const message = `The label dictionary has ${this.labels.length} names for ${this.classCount} classes, so it is not used.`;
      this.labels = [];
      throw new Error(`${message} Has it a title or a header line?`);
    }
  }

  edit(item, features) {
    Object.assign(item, { features, edited: true });
    this.changed();
  }

  /** Everything that examples can be placed, coloured or sliced by: { key, label, values, isNumber }. */
  get columns() {
    if (this.cache) return this.cache;
    const keys = (pick) => {
      const found = new Set();
      for (const item of this.items) for (const key in pick(item)) found.add(key);
      return [...found];
    };
    const columns = keys((item) => item.features).map((name) => this.column(`feature:${name}`, name, (item) => first(item.features[name])));
    this.models.forEach((_, at) => {
      const add = (key, label, pick) => {
        const suffix = this.models.length > 1 ? ` (${this.modelName(at)})` : "";
        columns.push(this.column(`${key}:${at}`, label + suffix, ({ results }) => (results[at] ? (pick(results[at]) ?? null) : null)));
      };
      if (this.isRegression) add("score", "Prediction", (result) => result.prediction);
      else {
        add("class", "Predicted class", (result) => this.className(argmax(result.prediction)));
        if (this.isBinary) add("score", `Score of ${this.className(1)}`, (result) => result.prediction[1]);
        else add("score", "Top score", (result) => Math.max(...result.prediction));
      }
      for (const name of keys((item) => item.results[at]?.extras)) add(`extra:${name}`, name, (result) => result.extras[name]);
    });
    return (this.cache = columns);
  }

  column(key, label, pick) {
    const values = this.items.map(pick);
    return { key, label, values, isNumber: values.every((value) => value === null || typeof value === "number") };
  }

  find(key) {
    return this.columns.find((column) => column.key === key);
  }

  get features() {
    return this.columns.filter((column) => column.key.startsWith("feature:"));
  }
}
