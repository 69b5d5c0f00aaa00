// Lets the user correct which class each value of the ground truth stands for.

import { el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { field } from "./widgets.js";

const MOST_VALUES = 30;

/**
 * A menu for each of the commonest values.
 * @param {any} session
 * @param {() => void} onChange
 * @returns {HTMLElement[]}
 */
export function matchMenus(session, onChange) {
  /** @type {import("./truths.js").Truths} */
  const { pairs } = session.truths;
  /** @type {string[]} */
  const names = session.classes.names;
  const common = new Set(pairs.toSorted((a, b) => b.count - a.count).slice(0, MOST_VALUES));
  const menus = pairs
    .filter((pair) => common.has(pair))
    .map(({ value, count, at }) => {
      const select = /** @type {HTMLSelectElement} */ (el("select"));
      const never = at >= names.length ? [[String(at), "(never predicted)"]] : [];
      setOptions(select, [["-1", "(left out)"], ...never, ...names.map((name, at) => [String(at), name])], String(at));
      select.onchange = () => {
        session.choose({
          matches: { key: session.matchesKey, pairs: [...session.matches.set(value, Number(select.value))] },
        });
        onChange();
      };
      const node = field(`${value} (${format.count(count)})`, select);
      select.ariaLabel = `Class of ${value}`;
      return node;
    });
  const rest = pairs.length - menus.length;
  return rest ? [...menus, el("p", { className: "hint" }, `and ${format.count(rest)} rarer values`)] : menus;
}
