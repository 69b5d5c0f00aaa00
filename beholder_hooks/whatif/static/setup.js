// The set-up dialog. Its fields can be filled from the URL, as `#beholder_whatif&p.whatif.<field>=<value>`.

import { el } from "../shared/dom.js";
import { button, field } from "./widgets.js";

const MODEL = { inference_address: "Inference address", model_name: "Model name", model_version: "Model version", signature: "Signature" };
const HINTS = { inference_address: "host:port", model_version: "latest", signature: "serving_default", max_classes: "all", labels: "optional" };

export class Setup {
  constructor({ roots, custom }, accept) {
    const input = (name, label, more) => field(label, el("input", { name, placeholder: HINTS[name.replace(/2$/, "")] ?? "", ...more }));
    const tick = (name, label) => el("label", { className: "tick" }, el("input", { name, type: "checkbox" }), label);
    const row = (when, ...children) => el("div", { className: "row", "data-when": when }, ...children);
    const model = (suffix) => Object.entries(MODEL).map(([name, label]) => input(name + suffix, suffix ? `Second ${label.toLowerCase()}` : label));
    const type = el("select", { name: "model_type" }, el("option", { value: "classification" }, "Classification"), el("option", { value: "regression" }, "Regression"));
    this.message = el("p", { className: "error", role: "alert" });
    this.submit = el("button", { className: "primary" }, "Load and predict");
    this.form = el(
      "form",
      {},
      el("h2", {}, "Model"),
      custom && el("p", { className: "hint" }, `Predictions come from ${custom}, which is given these settings.`),
      row("", ...model("")),
      tick("compare", "Compare with a second model"),
      row("compare", ...model("2")),
      row("", field("Model type", type), input("labels", "Label dictionary")),
      tick("multi_class", "Multi-class"),
      row("multi_class", input("max_classes", "Maximum classes to show", { type: "number", min: 1 })),
      tick("use_predict", "Uses Predict API"),
      row("use_predict", input("predict_input_tensor", "Input tensor"), input("predict_output_tensor", "Output tensor")),
      el("h2", {}, "Data"),
      el("p", { className: "hint" }, `A TFRecord, CSV or JSON Lines file under ${roots.join(" or ")}`),
      row("", input("path", "Path to examples", { required: true })),
      row("", input("most", "Maximum number of examples", { type: "number", min: 1, value: 1000 }), input("ratio", "Sampling ratio", { type: "number", min: 0, max: 1, step: "any", value: 1 })),
      tick("use_sequence_examples", "SequenceExamples"),
      this.message,
      el("div", { className: "actions" }, button("Close", () => this.node.close()), this.submit),
    );
    this.node = el("dialog", { "aria-label": "Set up" }, this.form);
    this.form.onchange = () => this.reveal();
    this.form.onsubmit = async (event) => {
      event.preventDefault();
      [this.submit.disabled, this.message.textContent] = [true, ""];
      await accept(this.read()).then(() => this.node.close(), (error) => (this.message.textContent = error.message));
      this.submit.disabled = false;
    };
    for (const [key, value] of new URLSearchParams(window.parent.location.hash.slice(1))) {
      const control = key.startsWith("p.whatif.") && this.form.elements.namedItem(key.slice(9));
      if (control) control[control.type === "checkbox" ? "checked" : "value"] = value;
    }
    this.reveal();
  }

  reveal() {
    for (const row of this.form.querySelectorAll(".row")) row.hidden = row.dataset.when && !this.form.elements[row.dataset.when].checked;
  }

  read() {
    const { path, most, ratio, labels, compare, ...fields } = Object.fromEntries(new FormData(this.form));
    const second = Object.fromEntries(Object.keys(MODEL).map((name) => [name, fields[`${name}2`]]));
    second.inference_address ||= fields.inference_address;
    const data = { path, most: Number(most), ratio: Number(ratio), sequence: Boolean(fields.use_sequence_examples) };
    return { data, labels: labels.trim(), models: compare ? [fields, { ...fields, ...second }] : [fields] };
  }
}
