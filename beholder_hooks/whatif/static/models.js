// Asks the models for predictions, in batches.

import { listed } from "./classes.js";
import { request } from "./requests.js";

const BATCH = 500;
const BATCH_CHARACTERS = 8e6;

/** @typedef {import("./edits.js").Features} Features */

export class Models {
  /**
   * @param {object[]} settings Of each model, from the dialog.
   * @param {string[]} labels
   * @param {string} truth The column that a function of a table does not get.
   * @param {(share: number | null) => void} onProgress
   */
  constructor(settings, labels, truth, onProgress) {
    this.settings = settings;
    this.labels = labels;
    this.truth = truth;
    this.onProgress = onProgress;
    /** @type {string[]} The models' own labels, if they have any. */
    this.classes = [];
    this.partial = false;
    /** @type {Set<string | undefined>} Of the function's file. Several mean that it has changed in between. */
    this.revisions = new Set();
    /** @type {Promise<unknown>} */
    this.turn = Promise.resolve();
  }

  /**
   * For each model, a result for each example; null once they are no longer `wanted`.
   * One question waits for another, because each answer may add classes.
   * @param {Features[]} examples
   * @param {object[]} columns
   * @param {() => boolean} wanted
   */
  ask(examples, columns, wanted = () => true) {
    const answers = this.turn.then(() => this.askNow(examples, columns, wanted)).finally(() => this.onProgress(null));
    this.turn = answers.catch(() => {});
    return answers;
  }

  /**
   * @param {Features[]} examples
   * @param {object[]} columns
   * @param {() => boolean} wanted
   */
  async askNow(examples, columns, wanted) {
    const { labels, truth } = this;
    const answers = this.settings.map(() => /** @type {{prediction: any}[]} */ ([]));
    const named = this.settings.map(() => new Set());
    for (const [at, model] of this.settings.entries()) {
      const results = answers[at];
      while (results.length < examples.length) {
        if (!wanted()) return null;
        this.onProgress((at + results.length / examples.length) / answers.length);
        const question = { model, columns, truth, labels, classes: this.classes, reload: !this.revisions.size };
        const reply = await request("predict", { ...question, examples: batchOf(examples, results.length) });
        this.classes = reply.classes;
        this.partial ||= reply.partial;
        this.revisions.add(reply.revision);
        for (const name of reply.named) named[at].add(name);
        results.push(...reply.results);
      }
    }
    const [own, other] = named.map((names) => [...names]);
    if (!this.partial && own.length && other?.length && !own.some((name) => named[1].has(name))) {
      throw new Error(`The models name different classes: ${listed(own)}, against ${listed(other)}.`);
    }
    for (const [at, results] of answers.entries()) if (named[at].size) this.pad(results);
    return answers;
  }

  /**
   * A model that names only its best classes may have named new ones since these results.
   * @param {{prediction: number[]}[]} results
   */
  pad(results) {
    for (const { prediction } of results) while (prediction.length < this.classes.length) prediction.push(0);
  }
}

/**
 * @param {Features[]} examples
 * @param {number} start
 */
function batchOf(examples, start) {
  let room = BATCH_CHARACTERS;
  return examples.slice(start, start + BATCH).filter((example, at) => {
    room -= JSON.stringify(example).length;
    return room > 0 || !at;
  });
}
