// The set-up dialog's preview: each column with its type, which can be changed, and the choice of the ground truth.

import { el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { request } from "./requests.js";
import { button, field, table } from "./widgets.js";

const TYPES = [
  ["int64", "Whole number"],
  ["float", "Decimal"],
  ["bytes", "Text"],
  ["bool", "True or false"],
];
const MOST_COLUMNS = 200;

export class Preview {
  /**
   * @param {Record<string, string>} types Those that the user has chosen, by column.
   * @param {() => void} onChange
   */
  constructor(types, onChange) {
    this.types = types;
    this.onChange = onChange;
    this.turn = 0;
    this.path = "";
    /** @type {string[]} */
    this.names = [];
    this.truth = /** @type {HTMLSelectElement} */ (el("select"));
    this.status = el("div");
    this.columns = el("div");
    this.reset = button("Reset types", () => this.retype({}), { hidden: true });
    const hint = "The column with the right answers. It is left out of counterfactuals and of the table for predict().";
    const truth = [field("Ground truth column", this.truth), el("p", { className: "hint" }, hint), this.reset];
    const box = el("div", { className: "preview" }, this.status, this.columns);
    this.node = el("div", {}, box, el("div", { className: "row truth" }, ...truth));
  }

  /** @param {Record<string, string>} types */
  retype(types) {
    this.types = types;
    this.onChange();
  }

  /**
   * Until the columns are known, the name stands alone.
   * @param {string} name
   */
  chooseTruth(name) {
    const names = this.names.length || !name ? this.names : [name];
    setOptions(this.truth, [["", "(none)"], ...names], names.includes(name) ? name : "");
  }

  /** @param {{path: string} | null} data The request for the examples, once there is a file to ask for. */
  async show(data) {
    const turn = ++this.turn;
    this.reset.hidden = !Object.keys(this.types).length;
    if (data?.path !== this.path) {
      this.path = data?.path ?? "";
      this.names = [];
      this.columns.replaceChildren();
      this.say("hint", [data ? "Reading…" : "The columns appear here once there is a path."]);
    }
    if (!data) return;
    try {
      const reply = await request("examples", { ...data, preview: true });
      if (turn === this.turn) this.fill(reply);
    } catch (error) {
      // The columns stay, so that a type which does not fit can be changed back.
      if (turn === this.turn) this.say("notice", [/** @type {Error} */ (error).message]);
    }
  }

  /**
   * @param {string} className
   * @param {string[]} lines
   */
  say(className, lines) {
    this.status.replaceChildren(...lines.map((line) => el("p", { className }, line)));
  }

  /**
   * @param {object} reply
   * @param {{name: string, type: string, missing: number}[]} reply.columns
   * @param {import("./edits.js").Features[]} reply.examples
   * @param {number} reply.count
   * @param {string[]} reply.notices
   */
  fill({ columns, examples, count, notices }) {
    const rows = columns.slice(0, MOST_COLUMNS).map(({ name, type, missing }) => {
      const select = /** @type {HTMLSelectElement} */ (el("select", { "aria-label": `Type of ${name}` }));
      setOptions(select, TYPES, type);
      select.onchange = () => this.retype({ ...this.types, [name]: select.value });
      const values = examples.flatMap((example) =>
        Object.hasOwn(example, name) ? example[name].values.slice(0, 9) : [],
      );
      const texts = new Set(
        values.map((value) => (typeof value === "object" ? "(bytes)" : String(value).slice(0, 60))),
      );
      return [name, select, missing ? format.count(missing) : "", [...texts].join(" · ")];
    });
    const head = ["Column", "Type", "Missing", `First values of ${format.count(count)} examples`];
    const rest = columns.length - rows.length;
    const focused = document.activeElement?.getAttribute("aria-label");
    this.columns.replaceChildren(table(head, rows), rest ? `and ${format.count(rest)} more columns` : "");
    for (const select of this.columns.querySelectorAll("select")) if (select.ariaLabel === focused) select.focus();
    this.say("notice", notices);
    this.names = columns.map(({ name }) => name);
    this.chooseTruth(this.truth.value);
  }
}
