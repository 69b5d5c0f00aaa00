// The whole model on one screen: a tile for each layer, beside the table of layers.

import { el } from "./dom.js";
import { LayerTable } from "./layer_table.js";
import { Tiles } from "./tiles.js";

export class Overview {
  /** @param {any} app */
  constructor(app) {
    this.tiles = new Tiles(app);
    this.table = new LayerTable(app, (marks) => this.tiles.mark(marks));
    this.node = el("div", { className: "overview", hidden: true }, this.tiles.node, this.table.node);
  }

  /** @param {boolean} isShown */
  update(isShown) {
    this.node.hidden = !isShown;
    this.tiles.update(isShown);
    this.table.update(isShown);
  }
}
