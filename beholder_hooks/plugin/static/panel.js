// The control panel. Its settings are saved in the log directory and shared by every tab.

import { url } from "./api.js";
import { el, fill, setOptions, setText } from "./dom.js";
import * as format from "./format.js";

const COLORMAPS = ["magma", "inferno", "plasma", "viridis", "grayscale"];
const MODES = [["current", "Current values"], ["variance", "Variance over steps"], ["change", "Change in the last step"]];
const SCALINGS = [["section", "Per section"], ["all", "Across all sections"]];

const group = (legend, ...children) => el("fieldset", {}, el("legend", {}, legend), ...children);

export class Panel {
  constructor(app) {
    this.app = app;
    this.sources = el("div");
    this.remarks = el("div");
    this.showAll = el("input", { type: "checkbox", onchange: () => app.control({ show_all: this.showAll.checked }) });
    this.window = this.slider("window", 2, 200, "Steps in the variance", (steps) => `Last ${steps} steps`);
    this.fps = this.slider("fps", 0, 30, "Updates per second", (fps) => (fps ? `${fps} a second` : "Paused"));
    this.colormap = el("select", { "aria-label": "Colormap" });
    this.colormap.onchange = () => app.control({ colormap: this.colormap.value });
    this.record = el("button", { className: "record" });
    this.record.onclick = () => app.control({ recording: !app.state.controls.recording });
    const [current, variance, change] = this.radios("mode", MODES);
    this.controls = el(
      "fieldset",
      { className: "controls" },
      group("Input source", this.sources, this.remarks, el("label", { className: "apart" }, this.showAll, "Show all data")),
      group("Mode", current, variance, this.window.node, change),
      group("Scaling", ...this.radios("scaling", SCALINGS)),
      group("Colormap", this.colormap),
      group("Updates per second", this.fps.node),
      this.record,
    );
    this.reason = el("p", { className: "notice", hidden: true });
    this.recordings = el("ul", { className: "recordings", "aria-label": "Recordings" });
    this.node = el("div", {}, this.reason, this.controls, this.recordings);
  }

  radios(name, choices) {
    return choices.map(([value, label]) => {
      const onchange = () => this.app.control({ [name]: value });
      return el("label", {}, el("input", { type: "radio", name, value, onchange }), label);
    });
  }

  slider(name, min, max, label, spell) {
    const input = el("input", { type: "range", min, max, "aria-label": label });
    const text = el("output");
    let dragging = false;
    input.oninput = () => {
      dragging = true;
      setText(text, spell(input.valueAsNumber));
    };
    input.onchange = () => {
      dragging = false;
      this.app.control({ [name]: input.valueAsNumber });
    };
    input.onblur = () => (dragging = false);
    const set = (value) => {
      if (dragging) return;
      input.value = value;
      setText(text, spell(value));
    };
    return { node: el("div", { className: "slider" }, input, text), set };
  }

  update({ run, controls, sources = [], source, unwritable, recordings = [], remarks = [], state }) {
    fill(this.sources, sources, () => this.radios("source", sources.map((each) => [each, format.title(each)])));
    fill(this.remarks, remarks, () => remarks.map((remark) => el("p", { className: "absent" }, remark)));
    const chosen = { ...controls, source };
    for (const radio of this.node.querySelectorAll("[type=radio]")) radio.checked = chosen[radio.name] === radio.value;
    this.showAll.checked = controls.show_all;
    this.window.set(controls.window);
    this.window.node.hidden = controls.mode !== "variance";
    this.fps.set(controls.fps);
    setOptions(this.colormap, COLORMAPS, controls.colormap);
    setText(this.record, controls.recording ? "Stop recording" : "Record");
    this.record.classList.toggle("on", controls.recording);
    this.record.disabled = state === "ended" && !controls.recording;
    this.record.title = this.record.disabled ? "The run has ended. `beholder-hooks export` makes a video of it." : "";
    this.controls.disabled = Boolean(unwritable);
    this.reason.hidden = !unwritable;
    setText(this.reason, `The controls are disabled: ${unwritable}.`);
    fill(this.recordings, [run, recordings], () => recordings.map((recording) => this.link(run, recording)));
  }

  link(run, { name, bytes, frames }) {
    const size = frames === undefined ? `video, ${format.bytes(bytes)}` : `${format.count(frames)} PNG frames`;
    const link = el("a", { href: url("recording", { run, name }), download: "", title: name }, format.moment(name));
    return el("li", {}, link, el("span", {}, size));
  }
}
