// A long list of which only the blocks near the screen are in the page. The others are empty boxes of their height.

const BLOCK = 50;
const SHORT = 200; // a list up to this long is one block, so that the browser's own search finds all of it
const NEAR = "1500px 0px";

/**
 * @typedef {object} Items
 * @property {(name: string) => HTMLElement} attach Returns the item's node.
 * @property {(name: string) => void} detach Its node has left the page.
 * @property {(name: string) => number} height A guess, in pixels.
 *
 * @typedef {{ node: HTMLElement, names: string[], built: boolean }} Block
 */

export class LazyList {
  /**
   * @param {HTMLElement} root The box that scrolls.
   * @param {Items} items
   */
  constructor(root, items) {
    this.root = root;
    this.items = items;
    /** @type {Block[]} */
    this.blocks = [];
    this.observer = new IntersectionObserver((changes) => this.scrolled(changes), { root, rootMargin: NEAR });
  }

  /** @param {string[]} names */
  show(names) {
    this.observer.disconnect();
    const before = this.blocks.filter((block) => block.built).flatMap((block) => block.names);
    const size = names.length > SHORT ? BLOCK : SHORT;
    this.blocks = Array.from({ length: Math.ceil(names.length / size) }, (_, at) => ({
      node: document.createElement("div"),
      names: names.slice(at * size, (at + 1) * size),
      built: false,
    }));
    for (const name of before) this.items.detach(name);
    this.root.replaceChildren(...this.blocks.map((block) => block.node));
    this.build(this.blocks[0]);
    this.measure();
    if (this.blocks.length > 1) for (const { node } of this.blocks) this.observer.observe(node);
  }

  /** The items' heights have changed. */
  measure() {
    for (const { node, names, built } of this.blocks) {
      if (!built) node.style.height = `${names.reduce((sum, name) => sum + this.items.height(name), 0)}px`;
    }
  }

  /**
   * Puts an item into the page, with its neighbours, so that it does not move once it is scrolled to.
   * @param {string} name
   */
  reach(name) {
    const at = this.blocks.findIndex((block) => block.names.includes(name));
    if (at >= 0) for (const near of [at - 1, at, at + 1]) this.build(this.blocks[near]);
    return at >= 0;
  }

  /** @param {Block | undefined} block */
  build(block) {
    if (!block || block.built) return;
    block.built = true;
    block.node.replaceChildren(...block.names.map(this.items.attach));
    block.node.style.height = "";
  }

  /** @param {IntersectionObserverEntry[]} changes */
  scrolled(changes) {
    const blockOf = new Map(this.blocks.map((block) => [/** @type {Element} */ (block.node), block]));
    for (const { target, isIntersecting } of changes) {
      const block = blockOf.get(target);
      if (isIntersecting) this.build(block);
      else if (block?.built && !this.root.hidden) this.empty(block);
    }
  }

  /** @param {Block} block */
  empty(block) {
    block.built = false;
    block.node.style.height = `${block.node.getBoundingClientRect().height}px`;
    block.node.replaceChildren();
    for (const name of block.names) this.items.detach(name);
  }
}
