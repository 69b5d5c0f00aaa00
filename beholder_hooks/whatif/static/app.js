// Ties the What-If page together: the set-up dialog, and three workspaces over one session.

import { post } from "../shared/api.js";
import { el } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { Datapoints } from "./datapoints.js";
import { Features } from "./features.js";
import { Performance } from "./performance.js";
import { Session } from "./session.js";
import { Setup } from "./setup.js";
import { button } from "./widgets.js";

const WORKSPACES = { "Datapoint editor": Datapoints, Performance, Features };

export class App {
  constructor(root, settings) {
    this.setup = new Setup(settings, (choices) => this.load(choices));
    this.tabs = Object.keys(WORKSPACES).map((name) => button(name, () => this.open(name), { role: "tab", disabled: true }));
    this.progress = el("progress", { hidden: true, "aria-label": "Predicting" });
    this.dialogProgress = el("progress", { hidden: true });
    this.setup.submit.parentNode.prepend(this.dialogProgress);
    [this.count, this.notices] = [el("span", { className: "hint" }), el("p", { className: "notice", hidden: true })];
    this.message = el("p", { className: "error", role: "alert" });
    this.main = el("main");
    const tabs = el("div", { role: "tablist" }, ...this.tabs);
    const bar = el("nav", {}, tabs, this.progress, this.count, button("Set up", () => this.setup.node.showModal()));
    root.append(bar, this.notices, this.message, this.main, this.setup.node);
    this.setup.node.showModal();
  }

  async load({ data, labels, models }) {
    const named = labels ? await post("labels", { path: labels }) : { labels: [], notices: [] };
    if (JSON.stringify(data) !== this.loaded) {
      const { examples, notices } = await post("examples", data);
      this.session = new Session(examples, (share) => this.showProgress(share));
      [this.loaded, this.dataNotices] = [JSON.stringify(data), notices];
    }
    this.notices.textContent = [...this.dataNotices, ...named.notices].join(" ");
    this.notices.hidden = !this.notices.textContent;
    this.session.useModels(models, named.labels);
    try {
      await this.session.predict();
    } finally {
      this.workspaces = Object.fromEntries(Object.entries(WORKSPACES).map(([name, Kind]) => [name, new Kind(this, this.session)]));
      this.message.textContent = "";
      this.open("Datapoint editor");
    }
  }

  showProgress(share) {
    for (const bar of [this.progress, this.dialogProgress]) Object.assign(bar, { hidden: share === null, value: share ?? 0 });
  }

  open(name) {
    this.current = name;
    for (const tab of this.tabs) Object.assign(tab, { disabled: false, ariaSelected: tab.textContent === name });
    this.main.replaceChildren(this.workspaces[name].node);
    this.refresh();
  }

  refresh() {
    const { items } = this.session;
    const waiting = items.filter((item) => item.edited).length;
    this.count.textContent = `${format.count(items.length)} examples${waiting ? `, ${waiting} edited since their prediction` : ""}`;
    this.workspaces[this.current].update();
  }

  async attempt(action) {
    this.message.textContent = "";
    try {
      await action();
    } catch (error) {
      this.message.textContent = error.message;
    }
  }
}
