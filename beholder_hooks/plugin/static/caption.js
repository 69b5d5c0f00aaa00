// A section's heading: what the tensor is, what the colours mean and what the picture leaves out.

import { el, fill, setText } from "./dom.js";
import * as format from "./format.js";
import { pill } from "./pill.js";

const LEVELS = 253;
const NON_FINITE = ["NaN", "+Inf", "-Inf"];
const colour = (palette, level) => `#${palette.slice(level * 6, level * 6 + 6)}`;

export class Caption {
  constructor(entry, tools) {
    this.range = el("span", { className: "range" });
    this.badges = el("span", { className: "badges" });
    this.remarks = el("span", { className: "remarks" });
    [this.low, this.ramp, this.high] = [el("span"), el("span", { className: "ramp" }), el("span")];
    this.bar = el("span", { className: "colour-bar", title: "Colour bar", hidden: true }, this.low, this.ramp, this.high);
    const facts = el("span", { className: "facts" }, `${format.shape(entry.shape)} ${entry.dtype}`);
    this.top = el("div", { className: "line" }, el("h3", { title: entry.name }, el("bdi", { dir: "ltr" }, entry.name)), facts, this.range);
    this.top.append(this.badges, tools);
    this.health = el("span", { className: "health" });
    this.node = el("header", {}, this.top, el("div", { className: "line" }, this.health, this.remarks, this.bar));
  }

  showHealth(health, goTo) {
    fill(this.health, health ?? null, () => pill(health, goTo));
  }

  /** `remarks` come before the picture's own. */
  show(picture, palettes, remarks) {
    const range = picture.extent?.map((value) => format.number(value)).join(" to ");
    setText(this.range, !picture.png ? "empty" : range ? range + (picture.sampled ? " in the sample" : "") : "");
    this.say([...remarks, picture.sampled && `showing ${picture.sampled}`, ...picture.notes]);
    const palette = palettes[picture.colormap];
    const anyPalette = Object.values(palettes)[0];
    fill(this.badges, picture.nonFinite, (counts) =>
      Object.entries(counts).map(([kind, count]) => {
        const swatch = el("i");
        swatch.style.background = colour(anyPalette, LEVELS + NON_FINITE.indexOf(kind));
        return el("span", { className: "badge" }, swatch, `${format.count(count)} ${kind}`);
      }),
    );
    this.bar.hidden = !palette || !picture.extent;
    if (this.bar.hidden) return;
    setText(this.low, format.number(picture.scale[0]));
    setText(this.high, format.number(picture.scale[1]));
    if (this.palette === palette) return;
    this.palette = palette;
    const stops = Array.from({ length: 22 }, (_, at) => colour(palette, at * 12));
    this.ramp.style.background = `linear-gradient(to right, ${stops})`;
  }

  say(remarks) {
    setText(this.remarks, remarks.filter(Boolean).join(" · "));
    this.remarks.title = this.remarks.textContent;
  }
}
