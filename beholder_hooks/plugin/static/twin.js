// The other run's picture of a section, beside this run's, and the line that says which is which.

import { el, setText } from "./dom.js";
import * as format from "./format.js";
import { decode } from "./paint.js";
import * as tooltip from "./tooltip.js";

export class Twin {
  /** @param {string} name */
  constructor(name) {
    /** @type {any} */
    this.picture = null;
    /** @type {ImageBitmap | null} */
    this.bitmap = null;
    this.drops = 0;
    this.canvas = el("canvas", { role: "img", "aria-label": `${name} in B` });
    this.node = el("div", { className: "twin" });
    this.labels = [el("span", { className: "run-a" }), el("span", { className: "run-b" })];
    this.sides = el("div", { className: "sides" }, ...this.labels);
  }

  /**
   * Returns whether there is something new to draw.
   * @param {any} picture Without a `png` if it is the one that is held.
   */
  async show(picture) {
    if (!picture) this.drop();
    if (picture?.png === undefined) return false;
    const { drops } = this;
    const bitmap = picture.png ? await decode(picture.png) : null;
    if (drops !== this.drops) {
      bitmap?.close();
      return false;
    }
    this.bitmap?.close();
    this.picture = picture;
    this.bitmap = bitmap;
    this.node.replaceChildren(...(bitmap ? [this.canvas] : []));
    return true;
  }

  drop() {
    this.drops++;
    this.bitmap?.close();
    this.picture = this.bitmap = null;
    this.canvas.width = this.canvas.height = 0;
    this.canvas.remove();
  }

  /**
   * The section's heading is that of A, so B's label has whatever differs from it.
   * @param {any} own
   */
  describe(own) {
    const { picture } = this;
    /** @param {any} each */
    const facts = (each) => ({
      shape: `${format.shape(each.shape)} ${each.dtype}`,
      sampled: each.sampled ? `another sample: ${each.sampled}` : "whole",
      notes: each.notes.join(", "),
      name: each.name,
    });
    const theirs = picture && [
      `at step ${format.count(picture.step)}`,
      picture.extent?.map(format.figure).join(" to "),
      ...Object.entries(picture.nonFinite).map(([kind, count]) => `${format.count(count)} ${kind}`),
      ...Object.values(facts(picture)).filter((fact, at) => fact !== Object.values(facts(own))[at]),
    ];
    setText(this.labels[0], `A at step ${format.count(own.step)}`);
    setText(this.labels[1], `B ${theirs ? theirs.filter(Boolean).join(" · ") : "has no picture of it here"}`);
    this.labels[1].title = this.labels[1].textContent;
  }

  /**
   * To follow the reading of A's value at that index; "" if B's picture does not hold it.
   * @param {number[] | null} index
   * @param {import("./grid.js").Grid} grid
   */
  async valueAt(index, grid) {
    const fits = index && this.picture?.shape.length === grid.shape.length;
    const block = /** @type {[number, number] | null} */ (fits ? grid.blockOfIndex(index, this.picture.ranges) : null);
    return block ? `; in B, ${await tooltip.describe(this.picture, block).catch((error) => error.message)}` : "";
  }
}
