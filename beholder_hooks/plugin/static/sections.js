// The scrolling list of sections. Only those on screen hold a picture, and only those are asked of the trainer.

import { clamp, el, setText } from "./dom.js";
import { LazyList } from "./lazy_list.js";
import { matcher } from "./outline.js";
import { FRAMING, Section, heightOf } from "./section.js";

const PADDING = 52; // beside a picture: the list's padding and a close-up's scrollbar
const [SIDES, BETWEEN] = [20, 16]; // pixels: the line that names two runs, and the gap between their pictures
const FEWEST_ROWS = 40;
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
      height: (name) => heightOf(this.entries.get(name).entry, this.room ?? { width: 800 }),
    });
    this.nothing = el("p", { className: "nothing", hidden: true });
    this.nodes = [this.nothing, this.node];
    new ResizeObserver(() => this.layOut()).observe(this.node);
  }

  update({ run, source, layout, sections = [], controls }, filter, isShown) {
    this.node.hidden = !isShown;
    const { layer } = this.app.view;
    const key = JSON.stringify([run, layout, filter]);
    if (key !== this.key) {
      const listing = JSON.stringify([run, source, filter, layer]);
      const top = listing === this.listing ? this.node.scrollTop : 0;
      const matches = matcher(filter);
      this.entries = new Map(sections.map((entry, place) => [entry.name, { entry, place }]));
      this.matching = sections.flatMap((entry, place) => (matches(entry.name) ? [place] : []));
      for (const [name, section] of this.all) {
        const entry = this.entries.get(name)?.entry; // one that this step lacks keeps its zoom for the next
        if (run !== this.run || (entry && !section.canBecome(entry))) this.remove(section);
        else if (entry) section.become(entry);
      }
      // Putting the same sections into the page again would end a drag, and take the focus from a box.
      const names = this.matching.map((place) => sections[place].name);
      if (JSON.stringify(names) !== this.names) this.list.show(names);
      [this.key, this.run, this.listing, this.names] = [key, run, listing, JSON.stringify(names)];
      this.layOut(controls?.show_all);
      this.node.scrollTop = top;
      this.app.moved();
    }
    this.layOut(controls?.show_all);
    this.nothing.hidden = !isShown || this.matching.length > 0;
    const lack = layer === null ? "There are no pictures yet." : `This run has no picture of a layer ${layer}.`;
    setText(this.nothing, sections.length ? "No tensor matches the filter." : lack);
    for (const section of this.visible) section.update();
  }

  remove(section) {
    this.detach(section);
    this.all.delete(section.entry.name);
    this.names = null;
  }

  /** For a link, which says itself where to look. */
  forget() {
    for (const section of this.all.values()) section.reset();
    this.node.scrollTop = 0;
  }

  /** The sections that are zoomed, with their regions. */
  closeUps() {
    const requests = [...this.all.values()].map((section) => section.request());
    return requests.filter(([name, region]) => region && this.entries.has(name));
  }

  attach(name) {
    if (!this.all.has(name)) this.all.set(name, new Section(this.app, this.entries.get(name).entry));
    const section = this.all.get(name);
    if (this.room) section.layOut(this.room, false);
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

  /** A layer's weights, gradients and activations share the screen. */
  layOut(showAll = this.room?.showAll) {
    const framing = FRAMING + (this.app.isSideBySide ? SIDES : 2);
    const share = Math.floor(this.node.clientHeight / clamp(this.matching.length, 1, 3)) - framing;
    const room = { width: this.node.clientWidth - PADDING, showAll };
    if (this.app.isSideBySide) room.width = room.columns = Math.floor((room.width - BETWEEN) / 2);
    if (this.app.page === "layer") room.rows = clamp(share, FEWEST_ROWS, 256);
    if (room.width <= 0 || JSON.stringify(room) === JSON.stringify(this.room)) return;
    this.room = room;
    for (const section of this.inPage) section.layOut(room, this.visible.has(section));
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
        section.update();
      } else if (this.visible.delete(section) || section.picture) section.drop();
    }
    this.app.moved();
  }

  onScreen() {
    const place = ({ entry }) => this.entries.get(entry.name).place;
    return this.room ? [...this.visible].sort((a, b) => place(a) - place(b)) : [];
  }

  async show(pictures, asked) {
    const shown = asked.filter((section) => this.visible.has(section));
    await Promise.all(
      shown.map((section) => {
        const picture = pictures.get(section.entry.name);
        return picture ? section.show(picture) : section.drop("not stored at this step");
      }),
    );
  }

  describe() {
    for (const section of this.visible) section.describe();
  }
}
