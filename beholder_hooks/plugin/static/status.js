// The line above the pictures: the step, the state of the run, and anything that went wrong.

import { el, fill, setText } from "./dom.js";
import * as format from "./format.js";
import { prose } from "./prose.js";

const DETAILS = {
  stalled: "The trainer is running, but has made no step for unusually long.",
  stopped: "The run stopped: there is no heartbeat. It was killed, has stalled completely or cannot write.",
  paused: "Updates per second is 0. Training goes on.",
};

export class Status {
  constructor(app) {
    this.app = app;
    this.state = el("span", { className: "state", role: "status" });
    this.step = el("span", { className: "step" });
    this.detail = el("span", { className: "detail" });
    this.newer = el("button", { className: "newer", onclick: () => app.open(app.state.run, null) }, "Show the newer take");
    this.notice = el("p", { className: "link-notice", role: "status" });
    this.line = el("div", { className: "status" }, this.state, this.step, this.detail);
    this.line.append(this.newer, app.pages.node, app.checks.node);
    this.problems = el("ul", { className: "problems", role: "alert" });
    this.node = el("div", {}, this.line, app.checks.warning, this.problems, this.notice);
    this.arrivals = [];
  }

  update() {
    const { state, pictureStep, errors, notice } = this.app;
    const problems = [...(state.problems ?? []), ...new Set(Object.values(errors).filter(Boolean))];
    fill(this.problems, problems, () => problems.map((problem) => el("li", {}, problem)));
    const dismiss = () => el("button", { "aria-label": "Dismiss", onclick: () => this.app.tell("") }, "×");
    fill(this.notice, notice, () => (notice ? [el("span", {}, ...prose(notice)), dismiss()] : []));
    this.line.hidden = !state.state;
    if (!state.state) return;
    const name = errors.state ? "offline" : state.state === "live" && !state.controls.fps ? "paused" : state.state;
    this.newer.hidden = state.take === state.takes.at(-1);
    this.state.dataset.state = name;
    const saved = name === "ended" && state.checkpoints !== undefined;
    setText(this.state, saved ? "Checkpoints" : format.title(name));
    setText(this.step, saved && !state.steps?.length ? "" : `Step ${format.count(pictureStep ?? state.step)}`);
    const details = saved ? [state.checkpoints] : [this.lag(name), state.ending, DETAILS[name], name === "live" && this.rate()];
    setText(this.detail, details.filter(Boolean).join(" "));
    this.detail.title = this.detail.textContent;
  }

  lag(name) {
    const { state, pictureStep } = this.app;
    const flowing = name === "live" && !this.app.isFromKeyframes && !state.slowed && !state.unwritable;
    if (flowing || pictureStep === null || pictureStep >= state.step) return "";
    return `Training ${name === "ended" ? "ended" : name === "stopped" ? "was last" : "is"} at step ${format.count(state.step)}.`;
  }

  rate() {
    const { state, pictureStep } = this.app;
    const now = performance.now();
    if (pictureStep !== this.counted) this.arrivals.push(now);
    this.counted = pictureStep;
    this.arrivals = this.arrivals.filter((time) => now - time < 4000);
    const frames = (count) => format.counted(count, "frame");
    if (state.mostFps < state.controls.fps) return `At most ${frames(state.mostFps)} a second from a remote log directory.`;
    if (!state.slowed || this.app.isFromKeyframes) return "";
    const rate = this.arrivals.length < 4 ? "under 1 frame" : `about ${frames(Math.round(this.arrivals.length / 4))}`;
    return `Slowed to ${rate} a second, to limit the cost to training.`;
  }
}
