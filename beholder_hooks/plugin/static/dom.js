// Elements are built here, and text goes in only as text nodes: names come from users and from strangers' files.

export function el(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("aria-") || key.startsWith("data-") || key === "role") node.setAttribute(key, value);
    else node[key] = value;
  }
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Replaces the children only if `data` has changed, so that focus and open menus survive polling. */
export function fill(node, data, build) {
  const key = JSON.stringify(data);
  if (node.filledWith === key) return;
  node.filledWith = key;
  node.replaceChildren(...build(data));
}

/** `options` are values, or pairs of a value and its label. */
export function setOptions(select, options, value) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  fill(select, pairs, () => pairs.map(([each, label]) => el("option", { value: each }, label)));
  if (select.value !== value) select.value = value;
}

export function addStylesheet(url) {
  const link = el("link", { rel: "stylesheet", href: url });
  document.head.append(link);
  return new Promise((resolve) => (link.onload = link.onerror = resolve));
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
