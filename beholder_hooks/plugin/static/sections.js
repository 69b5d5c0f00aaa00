// The scrolling list of sections. Only those on screen hold a picture, and only those are asked of the trainer.

import { el } from "./dom.js";
import { matcher } from "./outline.js";
import { Section } from "./section.js";

const PADDING = 52; // beside a picture: the list's padding and a close-up's scrollbar

export class Sections {
  constructor(app) {
    this.app = app;
    this.all = new Map();
    this.visible = new Set();
    this.node = el("div", { className: "sections", tabIndex: 0, role: "region", "aria-label": "Sections" });
    this.observer = new IntersectionObserver((changes) => this.scrolled(changes), { root: this.node });
    new ResizeObserver(() => this.layOut()).observe(this.node);
  }

  update({ run, source, sections = [], controls }, filter) {
    const key = JSON.stringify([run, sections]);
    if (key !== this.key) {
      const before = run === this.run ? this.all : new Map();
      const keep = (entry) => JSON.stringify(before.get(entry.name)?.entry) === JSON.stringify(entry);
      this.all = new Map(sections.map((e) => [e.name, keep(e) ? before.get(e.name) : new Section(this.app, e)]));
      this.observer.disconnect();
      this.visible.clear();
      const top = run === this.run && source === this.source ? this.node.scrollTop : 0;
      this.node.replaceChildren(...[...this.all.values()].map((section) => section.node));
      for (const section of this.all.values()) this.observer.observe(section.node);
      [this.key, this.run, this.source, this.laidOut] = [key, run, source, null];
      this.layOut(controls?.show_all);
      this.node.scrollTop = top;
    }
    this.layOut(controls?.show_all);
    for (const section of this.visible) section.update(this.app.state);
    const matches = matcher(filter);
    for (const [name, { node }] of this.all) if (node.hidden === matches(name)) node.hidden = !node.hidden;
  }

  reveal({ name, closeUp }) {
    const section = this.all.get(name);
    if (!section) return false;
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
    [this.laidOut, this.showAll] = [`${width} ${showAll}`, showAll];
    for (const section of this.all.values()) section.layOut(width, showAll, this.visible.has(section));
    this.app.moved();
  }

  scrolled(changes) {
    for (const { target, isIntersecting } of changes) {
      const section = this.all.get(target.dataset.name);
      if (section?.node !== target) continue;
      if (isIntersecting) {
        this.visible.add(section);
        section.viewport.layOut();
        section.update(this.app.state);
      } else if (this.visible.delete(section) || section.picture) section.drop();
    }
    this.app.moved();
  }

  onScreen() {
    return this.laidOut ? [...this.all.values()].filter((section) => this.visible.has(section)) : [];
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
