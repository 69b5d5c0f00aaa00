// The way of a NaN or an infinity, from the line that made it to the loss or to a gradient.

import { el } from "./dom.js";

/**
 * @typedef {object} Link
 * @property {string} operation
 * @property {string} module
 * @property {string} value
 * @property {boolean} backward
 * @property {string} location
 * @property {string} code
 */

const MOST_LINKS = 7;
const NOT_OPERATIONS = ["input", "target", "weight"]; // the first link was given the value, and did not make it

/**
 * @param {{chain: Link[], location: string, operation: string}} finding
 * @param {(name: string) => void} open Shows the tensor of that name.
 * @returns {HTMLElement[]}
 */
export function chain({ chain: links, location, operation }, open) {
  const start = NOT_OPERATIONS.includes(operation) ? "comes in" : "begins";
  const source = links[0]?.location ? links[0] : { location, code: "" };
  return [...(source.location ? [sourceLine(source)] : []), ...(links.length ? [list(links, start, open)] : [])];
}

/** @param {{location: string, code: string}} source */
function sourceLine({ location, code }) {
  const place = el("span", { className: "place", title: location }, location.split(/[\\/]/).slice(-2).join("/"));
  return el("p", { className: "source" }, place, code ? el("code", {}, code) : null);
}

/**
 * A long chain starts folded: its ends stay, and the links at which the value or the direction changes.
 * @param {Link[]} links
 * @param {string} start What the value does at the first link.
 * @param {(name: string) => void} open
 */
function list(links, start, open) {
  const items = links.map((link, at) => item(link, links[at - 1], start, open));
  const node = el("ol", { className: "chain", "aria-label": "Chain from the origin" });
  const stays = (/** @type {Link} */ link, /** @type {number} */ at) =>
    links.length <= MOST_LINKS ||
    at < 2 ||
    at === links.length - 1 ||
    link.value !== links[at - 1].value ||
    link.backward !== links[at - 1].backward ||
    link.backward !== links[at + 1].backward;
  const kept = links.flatMap((link, at) => (stays(link, at) ? [at] : []));
  for (const [place, at] of kept.entries()) {
    const skipped = items.slice((kept[place - 1] ?? -1) + 1, at);
    node.append(...(skipped.length > 1 ? [fold(skipped)] : skipped), items[at]);
  }
  return node;
}

/** @param {HTMLElement[]} items */
function fold(items) {
  const onclick = () => {
    node.replaceWith(...items);
    items[0].querySelector("button")?.focus();
  };
  /** @type {HTMLElement} */
  const node = el("li", {}, el("button", { className: "more", onclick }, `${items.length} more`));
  return node;
}

/**
 * @param {Link} link
 * @param {Link | undefined} before
 * @param {string} start
 * @param {(name: string) => void} open
 * @returns {HTMLElement}
 */
function item(link, before, start, open) {
  const change = before ? `${before.value} becomes ${link.value}` : `${link.value} ${start}`;
  const parts = [
    link.backward ? el("span", { className: "backward" }, "backward") : null,
    link.operation ? el("code", {}, link.operation) : null,
    link.module ? el("span", { className: "module" }, link.operation ? `in ${link.module}` : link.module) : null,
    link.value === before?.value ? null : el("strong", {}, change),
  ].flatMap((part) => (part ? [part, " "] : []));
  const properties = { className: "link", title: `${link.location}\n${link.code}`.trim() };
  const onclick = () => open(`activations/${link.module}`);
  return el(
    "li",
    {},
    link.module ? el("button", { ...properties, onclick }, ...parts) : el("span", properties, ...parts),
  );
}
