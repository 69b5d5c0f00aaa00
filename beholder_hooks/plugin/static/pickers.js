// The pickers of the run and of the take.

import { el, setOptions, setText } from "./dom.js";
import * as format from "./format.js";

const ROOM = 22; // characters

/** @param {string} name */
const partsOf = (name) => name.match(/\d+(?:\.\d+)?|\p{L}+|./gsu) ?? [];

/**
 * Names cut to fit. Each keeps the first part in which it differs from the names next to it in the alphabet.
 * @param {string[]} names Sorted.
 */
export function shortNames(names) {
  const split = names.map(partsOf);
  return split.map((parts, at) => {
    if (names[at].length <= ROOM) return names[at];
    const others = [split[at - 1], split[at + 1]].filter(Boolean);
    const differing = others.map((other) => parts.findIndex((part, place) => part !== other[place]));
    return around(parts, [...differing.filter((place) => place >= 0), parts.length - 1]);
  });
}

/**
 * These parts, and as many of their neighbours as fit.
 * @param {string[]} parts
 * @param {number[]} needed Places.
 */
function around(parts, needed) {
  const kept = new Set(needed);
  const spell = () => parts.map((part, at) => (kept.has(at) ? part : kept.has(at - 1) || !at ? "…" : "")).join("");
  /** @param {number} place */
  const distance = (place) => Math.min(...needed.map((at) => (place < at ? at - place : 2 * (place - at))));
  for (const place of [...parts.keys()].sort((a, b) => distance(a) - distance(b))) {
    if (kept.has(place) || !(kept.has(place - 1) || kept.has(place + 1))) continue;
    if (kept.add(place) && spell().length > ROOM) kept.delete(place);
  }
  return spell();
}

export class Pickers {
  /** @param {any} app */
  constructor(app) {
    this.app = app;
    this.runs = el("select", { "aria-label": "Run", onchange: () => app.open(this.runs.value, null) });
    this.takes = el("select", { "aria-label": "Take" });
    this.takes.onchange = () => app.open(app.state.run, this.takes.value || null);
    this.fullName = el("span", { className: "full-name" });
    this.takeLabel = el("label", { className: "picker" }, "Take", this.takes);
    const runLabel = el("label", { className: "picker" }, "Run", this.runs);
    this.others = el("select", { "aria-label": "Compare with" });
    this.others.onchange = () => {
      const [versus = null, versusTake = null] = JSON.parse(this.others.value);
      app.go({ versus, versusTake });
    };
    this.otherLabel = el("label", { className: "picker" }, "vs", this.others);
    this.node = el("div", {}, runLabel, this.fullName, this.takeLabel, this.otherLabel);
    this.shortened = { key: "", names: [""] };
  }

  update() {
    const { state, view, tookTake } = this.app;
    /** @type {{runs: string[], running: string[], takes: string[]}} */
    const { runs, running, takes } = state;
    const key = JSON.stringify(runs);
    if (key !== this.shortened.key) this.shortened = { key, names: shortNames(runs) };
    const { names } = this.shortened;
    const options = runs.map((run, at) => [run, running.includes(run) ? `● ${names[at]} (live)` : names[at]]);
    const [live, others] = [true, false].map((flag) => options.filter(([run]) => running.includes(run) === flag));
    setOptions(this.runs, [...live, ...others], state.run);
    this.runs.title = state.run;
    setText(this.fullName, names[runs.indexOf(state.run)] === state.run ? "" : state.run);
    const moments = takes.map((take) => [take, format.moment(take)]).reverse();
    const isNewest = !tookTake && state.take === takes.at(-1);
    setOptions(this.takes, [["", "Newest"], ...moments], isNewest ? "" : (view.take ?? ""));
    this.takeLabel.hidden = takes.length < 2;
    const chosen = JSON.stringify(view.versus === null ? [] : [view.versus, view.versusTake]);
    const rivals = [
      ...options.filter(([run]) => run !== state.run).map(([run, label]) => [JSON.stringify([run, null]), label]),
      ...moments
        .filter(([take]) => take !== state.take)
        .map(([take, when]) => [JSON.stringify([state.run, take]), when]),
    ];
    if (view.versus !== null && !rivals.some(([value]) => value === chosen)) rivals.push([chosen, view.versus]);
    setOptions(this.others, [["[]", view.versus === null ? "Compare with…" : "No comparison"], ...rivals], chosen);
    this.otherLabel.hidden = !rivals.length;
  }
}
