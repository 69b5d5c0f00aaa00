// The exact value under the pointer. The server answers for the very picture that is shown.

import { get } from "./api.js";
import { el } from "./dom.js";
import * as format from "./format.js";

export const node = el("div", { className: "tooltip", role: "status", hidden: true });
let wanted = null;
let asking = false;

export async function describe(picture, [row, column]) {
  const { index, value, step } = await get("value", { picture: picture.id, row, column });
  const kind = picture.mode === "current" ? "" : picture.notes[0]?.startsWith("B at step") ? "B − A of " : `${picture.mode} of `;
  return `${kind}${format.shape(index)} = ${value} at step ${format.count(step)}`;
}

export async function show(picture, block, pointer) {
  wanted = { picture, block, pointer };
  if (asking) return;
  asking = true;
  for (let asked = null; wanted && wanted !== asked; ) {
    asked = wanted;
    const text = await describe(asked.picture, asked.block).catch((error) => error.message);
    if (!wanted) break;
    node.textContent = text;
    node.hidden = false;
    node.style.left = `${Math.min(asked.pointer.clientX + 14, innerWidth - node.offsetWidth - 8)}px`;
    node.style.top = `${Math.min(asked.pointer.clientY + 16, innerHeight - node.offsetHeight - 8)}px`;
  }
  asking = false;
}

export function hide() {
  wanted = null;
  node.hidden = true;
}
