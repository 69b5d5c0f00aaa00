// Ties the page together. `state` is what the server last said; `view` is this tab's own choice of run and step.

import { readAddress, writeAddress } from "./address.js";
import { get, post } from "./api.js";
import { el, setOptions } from "./dom.js";
import { Feed } from "./feed.js";
import { Findings } from "./findings.js";
import * as format from "./format.js";
import { HealthMap } from "./health_map.js";
import { isVisible } from "./host.js";
import { Loop } from "./loop.js";
import { Outline, matcher } from "./outline.js";
import { Panel } from "./panel.js";
import { Sections } from "./sections.js";
import { Status } from "./status.js";
import { Timeline, nearest } from "./timeline.js";
import * as tooltip from "./tooltip.js";
import { welcome } from "./welcome.js";

const STATE_MS = 500;

export class App {
  constructor(root) {
    this.state = { runs: [] };
    const { run = null, take = null, step, filter = "", at, zoom, ...look } = readAddress();
    this.view = { run, take, step: /^-?\d{1,18}$/.test(step) ? Number(step) : null, filter };
    this.wanted = at && { name: at, closeUp: zoom?.split(",").map(Number) };
    // A link's look holds in this tab alone: opening it must not change what others see, or what is recorded.
    this.look = look;
    this.errors = {};
    this.pictureStep = null;
    this.saving = Promise.resolve();
    this.panel = new Panel(this);
    this.status = new Status(this);
    this.sections = new Sections(this);
    this.feed = new Feed(this, this.sections);
    this.timeline = new Timeline(this);
    this.outline = new Outline(this);
    this.findings = new Findings(this);
    this.healthMap = new HealthMap(this);
    this.welcome = welcome();
    this.runs = this.picker("Run", (run) => this.go({ run, take: null, step: null }));
    this.takes = this.picker("Take", (take) => this.go({ take: take || null, step: null }));
    this.aside = el("aside", { hidden: true }, this.runs.node, this.takes.node, this.panel.node, this.outline.node);
    const top = [this.status.node, ...this.findings.nodes, this.healthMap.node];
    const main = el("main", {}, ...top, this.welcome, this.sections.node, this.timeline.node);
    root.append(this.aside, main, tooltip.node);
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
    const { run, take, step } = this.view;
    const brief = { layout: this.state.layout, pills: this.sections.placesNearScreen().join() };
    const state = await get("state", { run, take, step, look: JSON.stringify(this.look), ...brief });
    if (signal.aborted) return 0; // it answers an older question
    const before = this.state;
    if (state.layout) state.sections ??= before.sections; // the server sends the list only when it has changed
    this.state = state;
    this.errors.state = null;
    this.view.run ??= state.run ?? null; // so that a run which appears later does not take this one's place
    if (state.run !== before.run || state.take !== before.take) this.pictureStep = null;
    if (this.view.step !== null && state.steps?.length && !state.steps.includes(this.view.step)) {
      this.go({ step: nearest(state.steps, this.view.step) }); // the history was thinned
    }
    // A look that agrees with the shared controls has nothing left to override.
    for (const [name, value] of Object.entries(this.look)) if (state.shared?.[name] === value) delete this.look[name];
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
    this.timeline.update();
    this.findings.update(state);
    this.healthMap.update(state);
    this.sections.update(state, this.view.filter);
    if (!state.run) return;
    setOptions(this.runs.select, state.runs, state.run);
    const takes = state.takes.map((take) => [take, format.moment(take)]).reverse();
    setOptions(this.takes.select, [["", "Newest"], ...takes], this.view.take ?? "");
    this.takes.node.hidden = takes.length < 2;
    this.panel.update(state);
    this.outline.update();
    if (this.wanted && (this.sections.reveal(this.wanted) || state.sections?.length)) this.wanted = null;
    this.remember();
  }

  remember() {
    const { state, view } = this;
    if (this.wanted) return;
    const { colormap, scaling } = state.controls;
    const take = view.take ?? (view.step === null ? null : state.take); // a step means little without its take
    writeAddress({ ...view, take, source: state.source, colormap, scaling, ...this.sections.position() });
  }

  /** Scrolls to a section, switching to its source in this tab if need be. */
  reveal(name, view = {}) {
    this.wanted = { name };
    const source = name.split("/")[0];
    if (name.includes("/") || this.state.sources.includes(source)) this.look.source = source;
    this.go({ ...view, filter: matcher(this.view.filter)(name) ? this.view.filter : "" });
  }

  go(view) {
    Object.assign(this.view, view);
    this.timeline.update();
    this.states.hurry();
    this.feed.refresh();
  }

  control(changes) {
    const { run } = this.state;
    for (const name of Object.keys(changes)) delete this.look[name];
    this.saving = this.saving
      .then(() => post("controls", { run, changes }))
      .then(() => this.report("controls", null), (error) => this.report("controls", error));
    this.states.hurry();
  }

  /** The sections on screen, or a close-up, have changed. */
  moved() {
    this.feed?.refresh();
  }

  shown(step) {
    this.timeline.shown(step);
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
