// Sends changes of the controls to the server, in order. Those made while it is away wait for it.

import { post } from "./api.js";

export class Saver {
  /** @param {any} app */
  constructor(app) {
    this.app = app;
    /** @type {object[]} */
    this.waiting = [];
  }

  /**
   * @param {object} changes
   * @param {object} [scene] What a recording is to show.
   */
  add(changes, scene) {
    const { run, take } = this.app.state;
    this.waiting.push({ run, take, changes, scene });
  }

  /** Throws if the server does not answer. A change that it refuses is reported and dropped. */
  async flush() {
    while (this.waiting.length) {
      try {
        await post("controls", this.waiting[0]);
        this.app.report("controls", null);
      } catch (error) {
        if (error instanceof TypeError) throw error;
        this.app.report("controls", error);
      }
      this.waiting.shift();
    }
  }
}
