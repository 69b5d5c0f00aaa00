// What went wrong, at the top of the tab. A click goes to the tensor and the step.

import { el, fill } from "./dom.js";
import * as format from "./format.js";

export class Findings {
  constructor(app) {
    this.app = app;
    this.node = el("ul", { className: "findings", "aria-label": "Findings" });
  }

  update({ findings = [], steps = [] }) {
    const around = (finding) => [
      steps.findLast((step) => step < finding.first_step),
      steps.find((step) => step >= finding.last_step) ?? steps.at(-1),
    ];
    const items = findings.map((finding) => [finding, ...around(finding)]);
    fill(this.node, items, () => items.map((item) => this.item(...item)));
  }

  item(finding, good, bad) {
    const show = (step) => () => this.app.reveal(finding.tensor, { step });
    const kind = el("strong", {}, format.title(finding.kind.replace("non_", "non-").replace("_", " ")));
    return el(
      "li",
      {},
      el("button", { className: "finding", onclick: show(bad) }, kind, " ", finding.message),
      good !== undefined && el("button", { onclick: show(good) }, `Before: step ${format.count(good)}`),
    );
  }
}
