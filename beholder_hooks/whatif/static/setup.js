// The set-up dialog. Its fields can be filled from the URL, as `#beholder_whatif&p.whatif.<field>=<value>`.

import { el } from "../shared/dom.js";
import { Preview } from "./preview.js";
import { button, field } from "./widgets.js";

const MODEL = { inference_address: "Inference address", model_name: "Model name", model_version: "Model version", signature: "Signature" };
const HINTS = { inference_address: "host:port", model_version: "latest", signature: "serving_default", max_classes: "all", labels: "optional" };
const TYPING_PAUSE = 500; // milliseconds

export class Setup {
  constructor({ roots, custom, given }, memory, app) {
    Object.assign(this, { given, memory, app });
    const input = (name, label, more) => field(label, el("input", { name, placeholder: HINTS[name.replace(/2$/, "")] ?? "", ...more }));
    const tick = (name, label) => el("label", { className: "tick" }, el("input", { name, type: "checkbox" }), label);
    const row = (when, ...children) => el("div", { className: "row", "data-when": when }, ...children);
    const unlessGiven = (node) => Object.assign(node, { hidden: Boolean(given) });
    const model = (suffix) =>
      Object.entries(MODEL).map(([name, label]) =>
        input(name + suffix, suffix ? `Second ${label.toLowerCase()}` : label),
      );
    const type = el(
      "select",
      { name: "model_type" },
      el("option", { value: "classification" }, "Classification"),
      el("option", { value: "regression" }, "Regression"),
    );
    this.preview = new Preview(memory.dialog.types ?? {}, () => this.showPreview());
    this.message = el("p", { className: "error", role: "alert" });
    this.progress = el("progress", { hidden: true });
    this.submit = el("button", { className: "primary" }, "Load and predict");
    this.choices = el(
      "span",
      { hidden: true },
      button("Download examples", () => app.download()),
      " ",
      button("Discard edits and load", () => this.load(true)),
    );
    const path = unlessGiven(input("path", "Path to examples", { required: !given }));
    path.classList.add("wide");
    const ratio = input("ratio", "Sampling ratio", { type: "number", min: 0, max: 1, step: "any", value: 1 });
    ratio.classList.add("narrow");
    const data = row(
      "",
      path,
      input("most", "Maximum number of examples", { type: "number", min: 1, value: 1000 }),
      ratio,
    );
    const sequences = unlessGiven(tick("use_sequence_examples", "SequenceExamples"));
    const source = given
      ? `A table of ${given.rows.toLocaleString("en-US")} rows`
      : `A CSV, JSON, Parquet or TFRecord file under ${roots.join(" or ")}`;
    const fields = el(
      "div",
      { className: "fields" },
      el("h2", {}, "Data"),
      el("p", { className: "hint" }, source),
      data,
      this.preview.node,
      el("h2", {}, "Model"),
      custom &&
        el(
          "p",
          { className: "hint" },
          `Predictions come from ${custom}. Its predict() gets the model name, and its custom_predict_fn() all of these.`,
        ),
      unlessGiven(el("div", {}, row("", ...model("")), row("compare", ...model("2")))),
      row("", field("Model type", type), unlessGiven(input("labels", "Label dictionary"))),
      row(
        "",
        unlessGiven(tick("compare", "Compare with a second model")),
        tick("multi_class", "Multi-class"),
        unlessGiven(tick("use_predict", "Uses Predict API")),
        sequences,
      ),
      row("multi_class", input("max_classes", "Maximum classes to show", { type: "number", min: 1 })),
      row("use_predict", input("predict_input_tensor", "Input tensor"), input("predict_output_tensor", "Output tensor")),
    );
    const actions = el(
      "div",
      { className: "actions" },
      this.progress,
      this.choices,
      button("Close", () => this.node.close()),
      this.submit,
    );
    this.form = el("form", {}, fields, this.message, actions);
    this.node = el("dialog", { "aria-label": "Set up" }, this.form);
    this.form.onchange = () => this.reveal();
    this.form.onsubmit = (event) => {
      event.preventDefault();
      this.load();
    };
    data.oninput = sequences.oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.showPreview(), TYPING_PAUSE);
    };
    for (const [name, value] of Object.entries(memory.dialog)) {
      const control = this.form.elements.namedItem(name);
      if (control) control[control.type === "checkbox" ? "checked" : "value"] = value;
    }
    this.reveal();
  }

  open() {
    this.preview.chooseTruth(this.memory.view.truth);
    this.tell("");
    this.node.showModal();
    this.showPreview();
  }

  showPreview() {
    const { data } = this.read();
    if (this.node.open) this.preview.show(this.given || data.path.trim() ? data : null);
  }

  tell(message, withChoices = false) {
    [this.message.textContent, this.choices.hidden] = [message, !withChoices];
  }

  async load(discard = false) {
    if (this.submit.disabled) return;
    this.submit.disabled = true;
    this.tell("");
    this.memory.dialog = { ...Object.fromEntries(new FormData(this.form)), types: this.preview.types };
    this.memory.save();
    try {
      const lost = await this.app.load(this.read(), discard);
      const edited = lost === 1 ? "1 example that is" : `${lost} examples that are`;
      if (lost) this.tell(`You have edited ${edited} not in the new data with the same values and types.`, true);
      else this.node.close();
    } catch (error) {
      if (!this.node.open) this.node.showModal();
      this.tell(error.message);
    }
    this.submit.disabled = false;
  }

  reveal() {
    for (const row of this.form.querySelectorAll("[data-when]"))
      row.hidden = row.dataset.when && !this.form.elements[row.dataset.when].checked;
  }

  read() {
    const { path, most, ratio, labels, compare, ...fields } = Object.fromEntries(new FormData(this.form));
    const second = Object.fromEntries(Object.keys(MODEL).map((name) => [name, fields[`${name}2`]]));
    second.inference_address ||= fields.inference_address;
    const data = {
      path,
      most: Number(most),
      ratio: Number(ratio),
      sequence: Boolean(fields.use_sequence_examples),
      types: this.preview.types,
    };
    return {
      data,
      labels: labels.trim(),
      truth: this.preview.truth.value,
      models: compare ? [fields, { ...fields, ...second }] : [fields],
    };
  }
}
