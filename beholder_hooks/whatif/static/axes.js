// The frames, ticks and titles around the plot's points. They are SVG, so that they follow the theme.

import { svg } from "../shared/dom.js";

/**
 * @typedef {{title: string, ticks: {share: number, text: string}[]}} Axis
 * @typedef {{title: string, names: string[]}} Bins
 */

const [LETTER, LINE, PAD] = [6.3, 16, 12]; // pixels
const SLANT = 35; // degrees

const textsOf = (/** @type {{text: string}[]} */ ticks) => ticks.map(({ text }) => text);
const widthOf = (/** @type {string[]} */ texts) => LETTER * Math.max(0, ...texts.map((text) => text.length));

/**
 * Texts that do not fit lose their middle. Where that makes two alike, they keep the part in which they differ.
 * @param {string[]} texts
 * @param {number} letters
 */
export function shortened(texts, letters) {
  const half = Math.max(Math.floor((letters - 1) / 2), 2);
  const fits = (/** @type {string} */ text) => text.length <= Math.max(letters, 2 * half + 1);
  const cut = texts.map((text) => (fits(text) ? text : `${text.slice(0, half)}…${text.slice(-half)}`));
  const apart = texts.map((text, at) => {
    const alike = texts.filter((_, other) => other !== at && cut[other] === cut[at]);
    if (!alike.length) return cut[at];
    const from = text.split("").findIndex((letter, place) => alike.some((other) => other[place] !== letter));
    return from < 0 ? text : `${text.slice(0, half - 1)}…${text.slice(from, from + half)}…`;
  });
  return apart.map((text, at) => (apart.indexOf(text) === apart.lastIndexOf(text) ? text : texts[at]));
}

/**
 * A text that was shortened has all of itself as its tooltip.
 * @param {string[]} texts
 * @param {number} room In pixels.
 * @param {(at: number) => Record<string, string | number>} attributes
 */
function labels(texts, room, attributes) {
  return shortened(texts, Math.round(room / LETTER)).map((text, at) =>
    svg("text", attributes(at), text, text === texts[at] ? "" : svg("title", {}, texts[at])),
  );
}

export class Axes {
  /**
   * @param {number} width
   * @param {number} height
   * @param {{x: (room: number) => Axis, y: (room: number) => Axis, across: Bins, down: Bins}} parts
   *   An axis is made for the pixels that it has in each bin.
   */
  constructor(width, height, { x, y, across, down }) {
    this.width = width;
    this.height = height;
    this.across = across;
    this.down = down;
    this.y = y((height - 60) / down.names.length);
    this.yRoom = Math.min(widthOf(textsOf(this.y.ticks)), width / 3);
    this.downRoom = Math.min(widthOf(down.names), width / 5);
    const end = width - (down.title ? LINE + 8 + this.downRoom : 8);
    const start = this.y.title ? LINE + 10 + this.yRoom : 4;
    const room = (end - start) / across.names.length;
    this.x = x(room);
    const texts = textsOf(this.x.ticks);
    const angle = (SLANT * Math.PI) / 180;
    this.isSlanted = widthOf(texts) + 6 > room / texts.length;
    this.xRoom = Math.min(widthOf(texts), Math.max(height * 0.6, 200));
    // A slanted label reaches left from its tick, and the first must not leave the plot.
    const reach = (/** @type {{share: number, text: string}} */ { share, text }) =>
      Math.min(widthOf([text]), this.xRoom) * Math.cos(angle) - share * room * 0.7;
    this.start = Math.max(start, ...(this.isSlanted ? this.x.ticks.map(reach) : []));
    this.wide = (end - this.start) / across.names.length;
    const below = LINE + (this.isSlanted ? this.xRoom * Math.sin(angle) * 0.9 : 0);
    this.head = across.title ? 2 * LINE : 2;
    this.foot = height - (this.x.title ? below + LINE + 4 : 2);
    this.high = (this.foot - this.head) / down.names.length;
  }

  /**
   * @param {number} bin
   * @param {number} share
   */
  left(bin, share) {
    return this.start + bin * this.wide + PAD + share * (this.wide - 2 * PAD);
  }

  /**
   * @param {number} bin
   * @param {number} share
   */
  top(bin, share) {
    return this.head + (bin + 1) * this.high - PAD - share * (this.high - 2 * PAD);
  }

  draw() {
    const frames = this.across.names.flatMap((_, column) =>
      this.down.names.map((_, row) => {
        const [x, y] = [this.start + column * this.wide + 2.5, this.head + row * this.high + 2.5];
        return svg("rect", {
          class: "rule",
          x,
          y,
          width: Math.max(this.wide - 5, 0),
          height: Math.max(this.high - 5, 0),
        });
      }),
    );
    return [...frames, ...this.columnLabels(), ...this.rowLabels(), ...this.titles()];
  }

  columnLabels() {
    const { names } = this.across;
    const fits = this.wide / this.x.ticks.length > 14;
    const ticks = names.flatMap((_, bin) => {
      // The tick at a bin's right edge would run into the first of the next bin.
      const own = this.x.ticks.filter(({ share }) => fits && (share < 0.999 || bin === names.length - 1));
      return labels(textsOf(own), this.xRoom, (at) => {
        const [x, y] = [this.left(bin, own[at].share), this.foot + 11];
        const slant = { "text-anchor": "end", transform: `rotate(${-SLANT} ${x} ${y})` };
        return { class: "x", x, y, "text-anchor": "middle", ...(this.isSlanted ? slant : {}) };
      });
    });
    const place = (/** @type {number} */ bin) => ({
      x: this.left(bin, 0.5),
      y: this.head - 3,
      "text-anchor": "middle",
    });
    return [...labels(names, this.wide - 8, place), ...ticks];
  }

  rowLabels() {
    const { names } = this.down;
    const own = (this.high - 2 * PAD) / this.y.ticks.length > 9 ? this.y.ticks : [];
    const ticks = names.flatMap((_, bin) =>
      labels(textsOf(own), this.yRoom, (at) => ({
        class: "y",
        x: this.start - 2,
        y: this.top(bin, own[at].share) + 4,
        "text-anchor": "end",
      })),
    );
    const x = this.start + this.across.names.length * this.wide + 2;
    return [...labels(names, this.downRoom, (bin) => ({ x, y: this.top(bin, 0.5) + 4 })), ...ticks];
  }

  titles() {
    const [centre, middle] = [this.start + (this.across.names.length * this.wide) / 2, (this.head + this.foot) / 2];
    const title = (/** @type {string} */ text, /** @type {number} */ room, /** @type {object} */ place) =>
      labels(text ? [text] : [], room, () => ({ class: "title", "text-anchor": "middle", ...place }));
    return [
      ...title(this.x.title, this.width, { x: centre, y: this.height - 4 }),
      ...title(this.y.title, this.height, { x: -middle, y: 12, transform: "rotate(-90)" }),
      ...title(this.across.title, this.width, { x: centre, y: 12 }),
      ...title(this.down.title, this.height, { x: middle, y: 12 - this.width, transform: "rotate(90)" }),
    ];
  }
}
