// The scrolling list of sections. Only those on screen hold a picture, and only those are asked of the trainer.

import { el } from "./dom.js";
import { LazyList } from "./lazy_list.js";
import { matcher } from "./outline.js";
import { Section, heightOf } from "./section.js";

const PADDING = 52; // beside a picture: the list's padding and a close-up's scrollbar
const PILLS_AHEAD = 30; // sections on either side of the screen, whose pills are ready when they scroll in

export class Sections {
  constructor(app) {
    this.app = app;
    this.entries = new Map();
    this.matching = []; // the filter's choice, as places in the server's list
    this.all = new Map(); // the sections that have been built
    this.inPage = new Set();
    this.visible = new Set();
    this.node = el("div", { className: "sections", tabIndex: 0, role: "region", "aria-label": "Sections" });
    this.observer = new IntersectionObserver((changes) => this.scrolled(changes), { root: this.node });
    this.list = new LazyList(this.node, {
      attach: (name) => this.attach(name),
      detach: (name) => this.detach(this.all.get(name)),
      height: (name) => heightOf(this.entries.get(name).entry, this.width ?? 800),
    });
    new ResizeObserver(() => this.layOut()).observe(this.node);
  }

  update({ run, source, layout, sections = [], controls }, filter) {
    const key = JSON.stringify([run, layout, filter]);
    if (key !== this.key) {
      const top = run === this.run && source === this.source && filter === this.filter ? this.node.scrollTop : 0;
      const matches = matcher(filter);
      this.entries = new Map(sections.map((entry, place) => [entry.name, { entry, place }]));
      this.matching = sections.flatMap((entry, place) => (matches(entry.name) ? [place] : []));
      for (const [name, section] of this.all) {
        if (run === this.run && JSON.stringify(section.entry) === JSON.stringify(this.entries.get(name)?.entry)) continue;
        this.detach(section);
        this.all.delete(name);
      }
      this.list.show(this.matching.map((place) => sections[place].name));
      [this.key, this.run, this.source, this.filter] = [key, run, source, filter];
      this.layOut(controls?.show_all);
      this.node.scrollTop = top;
      this.app.moved();
    }
    this.layOut(controls?.show_all);
    for (const section of this.visible) section.update(this.app.state);
  }

  attach(name) {
    if (!this.all.has(name)) this.all.set(name, new Section(this.app, this.entries.get(name).entry));
    const section = this.all.get(name);
    if (this.laidOut) section.layOut(this.width, this.showAll, false);
    this.inPage.add(section);
    this.observer.observe(section.node);
    return section.node;
  }

  detach(section) {
    if (!this.inPage.delete(section)) return;
    this.observer.unobserve(section.node);
    this.visible.delete(section);
    queueMicrotask(() => this.inPage.has(section) || section.drop()); // one that is put back at once keeps its picture
  }

  /** Of the sections on screen and around it, in the server's list. */
  placesNearScreen() {
    const shown = this.onScreen().map(({ entry }) => this.matching.indexOf(this.entries.get(entry.name).place));
    const [first, last] = [shown[0] ?? 0, shown.at(-1) ?? 0];
    if (!this.matching.length) return Array.from({ length: PILLS_AHEAD }, (_, place) => place);
    return this.matching.slice(Math.max(first - PILLS_AHEAD, 0), last + PILLS_AHEAD).slice(0, 500);
  }

  reveal({ name, closeUp }) {
    if (!this.list.reach(name)) return false;
    const section = this.all.get(name);
    this.node.scrollTop = section.node.offsetTop;
    if (closeUp?.length === 3 && closeUp.every(Number.isFinite) && closeUp[0] > 0) {
      section.viewport.set(closeUp[0], closeUp.slice(1));
    }
    return true;
  }

  /** What reveal() needs to come back here: the section that is zoomed in, or else the top one. */
  position() {
    const onScreen = this.onScreen();
    const zoomed = onScreen.find(({ viewport, resting }) => viewport.zoom !== resting);
    if (zoomed) return { at: zoomed.entry.name, zoom: [zoomed.viewport.zoom, ...zoomed.viewport.centre].join(",") };
    const top = onScreen.find(({ node }) => node.offsetTop + node.offsetHeight > this.node.scrollTop + 8);
    return { at: this.node.scrollTop ? top?.entry.name : null };
  }

  layOut(showAll = this.showAll) {
    const width = this.node.clientWidth - PADDING;
    if (width <= 0 || this.laidOut === `${width} ${showAll}`) return;
    [this.laidOut, this.showAll, this.width] = [`${width} ${showAll}`, showAll, width];
    for (const section of this.inPage) section.layOut(width, showAll, this.visible.has(section));
    this.list.measure();
    this.app.moved();
  }

  scrolled(changes) {
    for (const { target, isIntersecting } of changes) {
      const section = this.all.get(target.dataset.name);
      if (section?.node !== target || !this.inPage.has(section)) continue;
      if (isIntersecting) {
        this.visible.add(section);
        section.viewport.layOut();
        section.update(this.app.state);
      } else if (this.visible.delete(section) || section.picture) section.drop();
    }
    this.app.moved();
  }

  onScreen() {
    const place = ({ entry }) => this.entries.get(entry.name).place;
    return this.laidOut ? [...this.visible].sort((a, b) => place(a) - place(b)) : [];
  }

  async show(pictures, asked) {
    const byName = new Map(pictures.map((picture) => [picture.name, picture]));
    const steps = pictures.map((picture) => picture.step ?? this.all.get(picture.name)?.picture?.step ?? -Infinity);
    if (steps.length) this.app.pictureStep = Math.max(...steps);
    const shown = asked.filter((section) => this.visible.has(section));
    await Promise.all(
      shown.map((section) => {
        const picture = byName.get(section.entry.name);
        return picture ? section.show(picture) : section.drop("not stored at this step");
      }),
    );
  }
}
