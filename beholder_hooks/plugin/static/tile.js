// A thumbnail of one tensor in the Overview.

import { el } from "./dom.js";
import * as format from "./format.js";
import { decode } from "./paint.js";

const THUMBNAIL = [0, 0, 2 ** 52, 2 ** 52]; // the region that asks for one

/** @typedef {{name: string, layer: string | null, label: string, fixed: boolean}} TileEntry */

/** @typedef {{picture: any, canvas: HTMLCanvasElement}} Pane */

/**
 * @param {Pane} pane
 * @param {any} picture Without a `png` if the pane has it already.
 */
async function hold(pane, picture) {
  if (picture && picture.png === undefined) return;
  const bitmap = picture?.png ? await decode(picture.png) : null;
  pane.picture = picture ?? null;
  [pane.canvas.width, pane.canvas.height] = [bitmap?.width ?? 0, bitmap?.height ?? 0];
  if (bitmap) pane.canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
  bitmap?.close();
}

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
    /** @type {Pane} */
    this.twin = { picture: null, canvas: el("canvas", { width: 0, height: 0, className: "twin" }) };
    const onclick = () => (entry.layer === null ? app.reveal(entry.name) : app.go({ layer: entry.layer }));
    const label = el("span", {}, el("bdi", { dir: "ltr" }, entry.label));
    const properties = { className: "tile", onclick, "aria-label": entry.name, "data-name": entry.name };
    this.node = el("button", properties, el("div", {}, this.canvas, this.twin.canvas), label);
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
    return this.entry.fixed && this.app.state.controls.mode === "current" && !this.app.isFromKeyframes;
  }

  get isClipped() {
    return Boolean(this.picture?.clipped.some((/** @type {{count: number}} */ { count }) => count));
  }

  /** @param {any} picture */
  async show(picture) {
    if (!picture) return this.drop();
    await Promise.all([hold(this, picture), hold(this.twin, picture.other)]);
    if (!this.picture) return;
    this.node.dataset.step = this.picture.step;
    const counts = [this.picture, this.twin.picture].flatMap((each) => Object.keys(each?.nonFinite ?? {}));
    this.node.classList.toggle("non-finite", counts.length > 0);
  }

  drop() {
    for (const pane of [this, this.twin]) hold(pane, undefined);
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
      this.twin.picture && `beside B at step ${format.count(this.twin.picture.step)}`,
      `colours from ${range}`,
      picture.sampled && `showing ${picture.sampled}`,
    ];
    return [...lines, ...picture.notes, this.unusual].filter(Boolean).join("\n");
  }
}
