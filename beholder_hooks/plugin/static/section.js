// One tensor on the page: its caption, its picture, and the ways to look closer.

import { Caption } from "./caption.js";
import { el, setText } from "./dom.js";
import * as format from "./format.js";
import { Grid } from "./grid.js";
import { Histogram } from "./histogram.js";
import { blockAt, decode, geometry, paint, pixelOf } from "./paint.js";
import * as tooltip from "./tooltip.js";
import { CLOSE_UP_HEIGHT, LARGEST_ZOOM, Viewport } from "./viewport.js";

const OVERVIEW_HEIGHT = 320;
const IMAGE_HEIGHT = 512;
const SHOW_ALL_ZOOM = 3;
const FRAMING = 69; // the caption and padding around a picture

const overviewOf = (entry, width) =>
  geometry(entry.overview, entry.chunk, width, entry.name === "frame" ? IMAGE_HEIGHT : OVERVIEW_HEIGHT);

/** Of a section that has not been built, as long as it is not zoomed. */
export const heightOf = (entry, width) => FRAMING + overviewOf(entry, width).y.length;

export class Section {
  constructor(app, entry) {
    this.app = app;
    this.entry = entry;
    this.grid = new Grid(entry);
    this.picture = this.bitmap = this.target = null;
    this.drops = 0;
    this.canvas = el("canvas", { width: 0, height: 0, role: "img", "aria-label": entry.name });
    this.marker = el("div", { className: "marker", hidden: true });
    const picture = el("div", { className: "picture" }, this.canvas, this.marker);
    this.viewport = new Viewport(this.grid, picture, () => app.moved(this));
    this.found = el("output", { className: "found" });
    this.histogram = new Histogram(app, entry.name);
    this.caption = new Caption(entry, this.tools());
    this.node = el("section", { "data-name": entry.name }, this.caption.node, this.viewport.node, this.found);
    this.node.append(this.histogram.node);
    this.listen();
  }

  tools() {
    const button = (text, title, onclick) => el("button", { title, "aria-label": title, onclick }, text);
    const index = el("input", { placeholder: "go to index", size: 11, "aria-label": "Go to index" });
    index.onkeydown = (event) => event.key === "Enter" && this.goTo(index.value);
    const histogram = button("Histogram", "Histogram", () => (histogram.ariaExpanded = this.histogram.toggle()));
    return el(
      "span",
      { className: "tools", hidden: this.grid.size[0] * this.grid.size[1] <= 1 },
      index,
      button("+", "Zoom in", () => this.zoomBy(2)),
      button("−", "Zoom out", () => this.zoomBy(0.5)),
      button("Fit", "Reset zoom", () => this.reset()),
      histogram,
    );
  }

  listen() {
    const { canvas } = this;
    const place = (event) => this.grid.placeOfBlock(this.blockUnder(event), this.picture.ranges).map((at) => at + 0.5);
    canvas.onpointermove = (event) => this.hover(event);
    canvas.onpointerleave = () => this.hover(null);
    canvas.ondblclick = (event) => this.zoomBy(event.shiftKey ? 0.25 : 4, place(event));
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      if (event.timeStamp - (this.wheeledAt ?? 0) < 120) return; // a touchpad sends dozens of events for one pinch
      this.wheeledAt = event.timeStamp;
      this.zoomBy(event.deltaY < 0 ? 2 : 0.5, place(event));
    };
  }

  request() {
    return [this.entry.name, this.viewport.region()];
  }

  /** Reserves the picture's room, so that the page does not jump as pictures come and go. */
  layOut(width, showAll, onScreen) {
    const { entry, viewport } = this;
    this.overview = overviewOf(entry, width);
    viewport.node.style.setProperty("--overview", `${this.overview.y.length}px`);
    this.isSampled = entry.overview.some((values, direction) => values < this.grid.size[direction]);
    const resting = showAll && this.isSampled ? SHOW_ALL_ZOOM : null;
    if (viewport.zoom === (this.resting ?? null)) viewport.zoom = resting;
    this.resting = resting;
    viewport.layOut(width, onScreen);
    this.draw();
  }

  zoomBy(factor, centre) {
    const { viewport } = this;
    const widest = this.isSampled ? viewport.fitting : this.overview.x.size;
    const zoom = 2 ** Math.round(Math.log2((viewport.zoom ?? widest) * factor));
    if (zoom <= widest || (this.resting && zoom < 1)) return this.reset();
    centre ??= viewport.zoom === null ? this.grid.size.map((size) => size / 2) : viewport.centre;
    viewport.set(Math.min(zoom, LARGEST_ZOOM), centre);
  }

  reset() {
    this.target = null;
    setText(this.found, "");
    this.viewport.set(this.resting);
  }

  goTo(text) {
    const sizes = this.entry.image ? this.entry.shape.slice(0, 2) : this.entry.shape;
    const parts = text.split(/[\s,;[\]()]+/).filter(Boolean).map(Number);
    const index = parts.map((at, axis) => (at < 0 ? at + sizes[axis] : at));
    const inside = (at, axis) => Number.isInteger(at) && at >= 0 && at < sizes[axis];
    this.target = index.length === sizes.length && index.every(inside) ? index : null;
    if (!this.target) return setText(this.found, `Give an index inside ${format.shape(sizes)}, such as ${sizes.map(() => 0)}`);
    this.viewport.set(16, this.grid.placeOfIndex(index).map((at) => at + 0.5));
    this.draw();
  }

  async show(picture) {
    if (picture.id !== this.picture?.id) {
      if (picture.png === undefined) return; // dropped while the request was under way
      const { drops } = this;
      const bitmap = picture.png ? await decode(picture.png) : null;
      if (drops !== this.drops) return bitmap?.close(); // or while it was decoded
      this.bitmap?.close();
      [this.picture, this.bitmap] = [picture, bitmap];
      this.draw();
    }
    this.node.dataset.step = this.picture.step;
    this.caption.show(this.picture, this.app.state.palettes ?? {}, this.remarks());
  }

  /** What comes with the state of the run and not with each picture. */
  update({ health }) {
    this.caption.showHealth(health?.[this.entry.name], (index) => this.goTo(index.join()));
    this.histogram.update();
  }

  remarks() {
    const { picture, app } = this;
    const { mode } = app.state.controls;
    const needs = app.isLive() ? "is on its way" : "needs a live trainer";
    const coarse = picture.region && this.viewport.zoom >= 1 && picture.ranges.some(([, , stride]) => stride > 1);
    return [
      picture.step !== app.pictureStep && `from step ${format.count(picture.step)}`,
      picture.mode !== mode && picture.name !== "frame" && `current values: ${mode} ${needs}`,
      coarse && `stored sample: full detail ${needs}`,
    ];
  }

  /** Off screen, or not in this frame: a canvas for each of a thousand tensors would take gigabytes. */
  drop(remark = "") {
    this.drops++;
    this.bitmap?.close();
    this.picture = this.bitmap = null;
    this.canvas.width = this.canvas.height = 0;
    this.marker.hidden = true;
    delete this.node.dataset.step;
    this.caption.say([remark]);
  }

  draw() {
    const { picture, bitmap, viewport } = this;
    if (!bitmap) return;
    const size = [bitmap.height, bitmap.width];
    this.geometry = picture.region
      ? geometry(size, picture.chunk, viewport.width, CLOSE_UP_HEIGHT, picture.sampled ? LARGEST_ZOOM : viewport.zoom ?? 1)
      : geometry(size, picture.chunk, viewport.width, Math.max(this.overview.y.length, size[0]));
    paint(this.canvas, bitmap, this.geometry);
    if (this.pointer) this.hover(this.pointer);
    this.mark();
  }

  async mark() {
    const block = this.target && this.grid.blockOfIndex(this.target, this.picture.ranges);
    this.marker.hidden = !block;
    if (!block) return this.target && setText(this.found, `${format.shape(this.target)} is not in this picture`);
    const { x, y } = this.geometry;
    const box = { top: pixelOf(y, block[0]), left: pixelOf(x, block[1]), height: y.size, width: x.size };
    for (const [side, pixels] of Object.entries(box)) this.marker.style[side] = `${pixels}px`;
    const text = await tooltip.describe(this.picture, block).catch((error) => error.message);
    if (this.target) setText(this.found, text);
  }

  blockUnder({ clientX, clientY }) {
    const { top, left } = this.canvas.getBoundingClientRect();
    return [blockAt(this.geometry.y, clientY - top), blockAt(this.geometry.x, clientX - left)];
  }

  hover(pointer) {
    this.pointer = pointer;
    if (pointer && this.bitmap) tooltip.show(this.picture, this.blockUnder(pointer), pointer);
    else tooltip.hide();
  }
}
