// The datapoint editor: pick an example, change it, and see what the models make of that.

import { clamp, el, setOptions } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { nearestCounterfactual } from "./counterfactual.js";
import { partialDependence } from "./dependence.js";
import { Plot } from "./plot.js";
import { argmax } from "./session.js";
import { parse, valuesTable } from "./values.js";
import { button, field, table } from "./widgets.js";

export class Datapoints {
  constructor(app, session) {
    Object.assign(this, { app, session, place: 0, other: -1 });
    this.plot = new Plot(session, (place) => this.select(place));
    this.number = el("input", { type: "number", min: 0, onchange: () => this.select(this.number.valueAsNumber || 0) });
    this.distance = el("select", { onchange: () => this.select(this.place) });
    const norms = session.models.flatMap((_, at) => [1, 2].map((p) => [`${p},${at}`, `L${p}${session.models.length > 1 ? `, ${session.modelName(at)}` : ""}`]));
    setOptions(this.distance, [["", "Off"], ...norms], "");
    this.varied = el("select");
    [this.results, this.values, this.dependence] = ["results", "", "dependence"].map((className) => el("div", { className }));
    this.remove = button("Delete", () => this.splice(1));
    const duplicate = button("Duplicate", () => this.splice(0, { ...this.item, before: [] }));
    const predict = button("Predict", () => app.attempt(() => session.predict().finally(() => app.refresh())), { className: "primary" });
    const vary = (items) => () => app.attempt(async () => this.dependence.replaceChildren(...(await partialDependence(session, session.find(this.varied.value), items()))));
    const editor = el(
      "div",
      { className: "editor pane" },
      el("div", { className: "row" }, field("Example", this.number), field("Nearest counterfactual", this.distance), duplicate, this.remove, predict),
      this.results,
      this.values,
      this.adder(),
      el("h3", {}, "Partial dependence"),
      el("div", { className: "row" }, field("Feature to vary", this.varied), button("This example", vary(() => [this.item])), button("All examples", vary(() => session.items))),
      this.dependence,
    );
    this.node = el("div", { className: "datapoints" }, editor, this.plot.node);
  }

  get item() {
    return this.session.items[this.place];
  }

  adder() {
    const [name, value, kind] = [el("input"), el("input"), el("select")];
    setOptions(kind, [["float", "Decimal"], ["int64", "Whole number"], ["bytes", "Text"]], "float");
    const add = () => {
      const key = name.value.trim();
      const like = this.session.items.find(({ features }) => Object.hasOwn(features, key))?.features[key] ?? { kind: kind.value };
      if (key) this.change(key, (now) => [...now, parse(value.value, like.kind, key)], true, like);
    };
    return el("div", { className: "row" }, field("New feature", name), field("Its value", value), field("Its type", kind), button("Add", add));
  }

  /** A typed value leaves the table as it is, so that the click which ended the typing still lands. */
  change(name, edit, redraw = true, like = this.item.features[name]) {
    this.app.attempt(() => {
      const values = edit(Object.hasOwn(this.item.features, name) ? this.item.features[name].values : []);
      const features = { ...this.item.features, [name]: { ...like, values } };
      if (values === null) delete features[name];
      this.session.edit(this.item, features);
      this.keepTable = !redraw;
      this.app.refresh();
    });
  }

  splice(count, ...added) {
    this.session.items.splice(this.place + added.length, count, ...added);
    this.place += added.length;
    this.session.changed();
    this.app.refresh();
  }

  update() {
    const options = this.session.features.map(({ key, label }) => [key, label]);
    setOptions(this.varied, options, this.varied.value || options[0]?.[0]);
    this.plot.update();
    this.select(this.place);
  }

  select(place) {
    const { session } = this;
    if (place !== this.place) this.dependence.replaceChildren();
    this.place = this.number.value = clamp(Math.round(place), 0, session.items.length - 1);
    this.remove.disabled = session.items.length < 2;
    const wanted = this.distance.value && this.item.results.length;
    if (!this.keepTable) this.other = wanted ? nearestCounterfactual(session, this.place, ...this.distance.value.split(",").map(Number)) : -1;
    const other = session.items[this.other];
    this.plot.mark(this.place, this.other);
    this.results.replaceChildren(...this.predictions(other, wanted));
    if (!this.keepTable) this.values.replaceChildren(valuesTable(session, this.item, other, (...edit) => this.change(...edit)));
    this.keepTable = false;
  }

  predictions(other, wanted) {
    const { session, item } = this;
    if (!item.results.length) return [el("p", { className: "notice" }, "No prediction yet. Check the set-up, then press Predict.")];
    const columns = [["Before", item.before], [item.before.length ? "After" : "Prediction", item.results], [`Example ${this.other}`, other?.results ?? []]];
    const shown = columns.filter(([, results]) => results.length);
    const rows = item.results.flatMap(({ extras }, at) => [
      [session.modelName(at), ...shown.map(([, results]) => this.spell(results[at].prediction))],
      ...Object.keys(extras).map((name) => [el("span", { className: "hint" }, name), ...shown.map(([, results]) => format.number(results[at].extras[name], 4))]),
    ]);
    return [
      table(["Model", ...shown.map(([name]) => name)], rows),
      // Its room is always kept: if the table moved, the click that ends an edit would miss its button.
      el("p", { className: "edited", style: item.edited ? "" : "visibility: hidden" }, "Edited since this prediction. Press Predict."),
      ...(wanted && !other ? [el("p", { className: "notice" }, "No example gets a different prediction.")] : []),
    ];
  }

  spell(prediction) {
    const { session } = this;
    if (session.isRegression) return format.number(prediction, 5);
    const most = session.isBinary ? 1 : Number(session.models[0].max_classes) || prediction.length;
    const order = prediction.map((_, at) => at).sort((a, b) => prediction[b] - prediction[a]).slice(0, most);
    const line = (at) => el("div", {}, el(at === argmax(prediction) ? "b" : "span", {}, session.className(at)), ` ${prediction[at].toFixed(3)}`);
    return el("div", {}, ...order.map(line));
  }
}
