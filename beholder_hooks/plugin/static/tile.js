// A thumbnail of one tensor in the Overview.

import { el } from "./dom.js";
import * as format from "./format.js";
import { decode } from "./paint.js";

const THUMBNAIL = [0, 0, 2 ** 52, 2 ** 52]; // the region that asks for one

/** @typedef {{name: string, layer: string | null, label: string, fixed: boolean}} TileEntry */

export class Tile {
  /**
   * @param {any} app
   * @param {TileEntry} entry
   */
  constructor(app, entry) {
    this.app = app;
    this.entry = entry;
    /** @type {any} */
    this.picture = null;
    this.unusual = "";
    this.canvas = el("canvas", { width: 0, height: 0 });
    const onclick = () => (entry.layer === null ? app.reveal(entry.name) : app.go({ layer: entry.layer }));
    const label = el("span", {}, el("bdi", { dir: "ltr" }, entry.label));
    const properties = { className: "tile", onclick, "aria-label": entry.name, "data-name": entry.name };
    this.node = el("button", properties, this.canvas, label);
    this.node.classList.toggle("fixed", entry.fixed);
    this.node.onpointerenter = this.node.onfocus = () => {
      this.node.title = this.describe();
    };
  }

  request() {
    return [this.entry.name, THUMBNAIL];
  }

  /** A keyframe has all there is to see of a frozen weight, so the trainer is spared. */
  get isStill() {
    return this.entry.fixed && this.app.state.controls.mode === "current";
  }

  get isClipped() {
    return Boolean(this.picture?.clipped.some((/** @type {{count: number}} */ { count }) => count));
  }

  /** @param {any} picture */
  async show(picture) {
    if (!picture) return this.drop();
    if (picture.png === undefined || picture.id === this.picture?.id) return;
    const bitmap = picture.png ? await decode(picture.png) : null;
    this.picture = picture;
    [this.canvas.width, this.canvas.height] = [bitmap?.width ?? 0, bitmap?.height ?? 0];
    if (bitmap) this.canvas.getContext("2d").drawImage(bitmap, 0, 0);
    bitmap?.close();
    this.node.dataset.step = picture.step;
    this.node.classList.toggle("non-finite", Object.keys(picture.nonFinite).length > 0);
  }

  drop() {
    this.picture = null;
    this.canvas.width = this.canvas.height = 0;
    delete this.node.dataset.step;
    this.node.classList.remove("non-finite");
  }

  /** @param {string} reasons Why its layer is unusual, or "". */
  mark(reasons) {
    this.unusual = reasons;
    this.node.classList.toggle("unusual", Boolean(reasons));
  }

  describe() {
    const { picture, entry } = this;
    if (!picture) return `${entry.name}\nnot stored at this step`;
    const range = picture.scale.map(format.figure).join(" to ");
    const lines = [
      `${entry.name} ${format.shape(picture.shape)} at step ${format.count(picture.step)}`,
      `colours from ${range}`,
      picture.sampled && `showing ${picture.sampled}`,
    ];
    return [...lines, ...picture.notes, this.unusual].filter(Boolean).join("\n");
  }
}
