// A section's heading: what the tensor is, what the colours mean and what the picture leaves out.

import { el, fill, setText } from "./dom.js";
import { extremes } from "./extremes.js";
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
    this.clipped = [el("span", { className: "clipped" }), el("span", { className: "clipped" })];
    this.bar = el("span", { className: "colour-bar", title: "Colour bar", hidden: true });
    this.bar.append(this.clipped[0], this.low, this.ramp, this.high, this.clipped[1]);
    this.facts = el("span", { className: "facts" }, `${format.shape(entry.shape)} ${entry.dtype}`);
    const cut = entry.name.indexOf("/") + 1;
    const own = el("span", {}, el("bdi", { dir: "ltr" }, entry.name.slice(cut)));
    const name = el("h3", { title: entry.name, "aria-label": entry.name }, entry.name.slice(0, cut), own);
    this.top = el("div", { className: "line" }, name, this.facts, this.range);
    this.top.append(this.badges, tools);
    this.health = el("span", { className: "health" });
    this.extremes = el("span", { className: "extremes" });
    this.node = el("header", {}, this.top, el("div", { className: "line" }, this.health, this.extremes, this.remarks, this.bar));
  }

  showHealth(health, picture, goTo, goToExtreme) {
    fill(this.health, health ?? null, () => pill(health, goTo));
    extremes(this.extremes, health, picture, goToExtreme);
  }

  /** `remarks` come before the picture's own. */
  show(picture, palettes, remarks) {
    const range = picture.extent?.map(format.figure).join(" to ");
    setText(this.facts, `${format.shape(picture.shape)} ${picture.dtype}`);
    setText(this.range, !picture.png ? "empty" : range ? range + (picture.sampled ? " in the sample" : "") : "");
    this.say([...remarks, ...picture.notes, picture.sampled && `showing ${picture.sampled}`]);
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
    setText(this.low, format.figure(picture.scale[0]));
    setText(this.high, format.figure(picture.scale[1]));
    picture.clipped.forEach(({ count, colour }, end) => {
      const side = end ? "above" : "below";
      this.clipped[end].title = `${format.counted(count, "value")} ${side} the colour range`;
      this.clipped[end].style.setProperty("--colour", `#${colour}`);
      setText(this.clipped[end], count ? `${format.count(count)} ${side}` : "");
    });
    if (this.palette === palette) return;
    this.palette = palette;
    const stops = Array.from({ length: 22 }, (_, at) => colour(palette, at * 12));
    this.ramp.style.background = `linear-gradient(to right, ${stops})`;
  }

  /** There is no picture, so nothing of the last one may stay. */
  clear(remark) {
    setText(this.range, "");
    fill(this.badges, {}, () => []);
    this.bar.hidden = true;
    this.say([remark]);
  }

  say(remarks) {
    setText(this.remarks, remarks.filter(Boolean).join(" · "));
    this.remarks.title = this.remarks.textContent;
  }
}
