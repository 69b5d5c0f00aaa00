// Ties the page together. `state` is what the server last said; `view` is this tab's own choice of run and step.

import { get, post } from "./api.js";
import { el, setOptions } from "./dom.js";
import { Feed } from "./feed.js";
import * as format from "./format.js";
import { isVisible } from "./host.js";
import { Loop } from "./loop.js";
import { Panel } from "./panel.js";
import { Sections } from "./sections.js";
import { Status } from "./status.js";
import * as tooltip from "./tooltip.js";
import { welcome } from "./welcome.js";

const STATE_MS = 500;

export class App {
  constructor(root) {
    this.state = { runs: [] };
    this.view = { run: null, take: null, step: null };
    this.errors = {};
    this.pictureStep = null;
    this.saving = Promise.resolve();
    this.panel = new Panel(this);
    this.status = new Status(this);
    this.sections = new Sections(this);
    this.feed = new Feed(this, this.sections);
    this.welcome = welcome();
    this.runs = this.picker("Run", (run) => this.go({ run, take: null, step: null }));
    this.takes = this.picker("Take", (take) => this.go({ take: take || null, step: null }));
    this.aside = el("aside", { hidden: true }, this.runs.node, this.takes.node, this.panel.node);
    root.append(this.aside, el("main", {}, this.status.node, this.welcome, this.sections.node), tooltip.node);
    this.states = new Loop((signal) => this.poll(signal), (error) => this.report("state", error));
    this.states.run();
  }

  picker(label, choose) {
    const select = el("select", { "aria-label": label, onchange: () => choose(select.value) });
    return { select, node: el("label", { className: "picker" }, label, select) };
  }

  async poll(signal) {
    if (!isVisible()) return 200;
    await this.saving;
    const state = await get("state", { run: this.view.run, take: this.view.take });
    if (signal.aborted) return 0; // it answers an older question
    const before = this.state;
    this.state = state;
    this.errors.state = null;
    this.view.run ??= state.run ?? null; // so that a run which appears later does not take this one's place
    if (state.run !== before.run || state.take !== before.take) this.pictureStep = null;
    this.update();
    const key = ({ run, take, controls, state }) => JSON.stringify([run, take, controls, state]);
    if (key(state) !== key(before)) this.feed.refresh();
    return STATE_MS;
  }

  update() {
    const { state } = this;
    this.aside.hidden = this.sections.node.hidden = !state.run;
    this.welcome.hidden = Boolean(state.run);
    this.status.update();
    this.sections.update(state);
    if (!state.run) return;
    setOptions(this.runs.select, state.runs, state.run);
    const takes = state.takes.map((take) => [take, format.moment(take)]).reverse();
    setOptions(this.takes.select, [["", "Newest"], ...takes], this.view.take ?? "");
    this.takes.node.hidden = takes.length < 2;
    this.panel.update(state);
  }

  go(view) {
    Object.assign(this.view, view);
    this.states.hurry();
    this.feed.refresh();
  }

  control(changes) {
    const { run } = this.state;
    this.saving = this.saving
      .then(() => post("controls", { run, changes }))
      .then(() => this.report("controls", null), (error) => this.report("controls", error));
    this.states.hurry();
  }

  /** The sections on screen, or a close-up, have changed. */
  moved() {
    this.feed?.refresh();
  }

  shown() {
    this.status.update();
  }

  report(what, error) {
    const message = error instanceof TypeError ? "TensorBoard does not answer. Trying again." : error?.message;
    if (this.errors[what] === message) return;
    this.errors[what] = message;
    this.status.update();
  }

  isLive() {
    const { state, unwritable, controls } = this.state;
    return ["live", "checking"].includes(state) && this.view.step === null && !unwritable && controls.fps > 0;
  }
}
