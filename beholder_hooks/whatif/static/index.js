// TensorBoard imports this module and calls render().

import { get } from "../shared/api.js";
import { addStylesheet, el } from "../shared/dom.js";
import { followTheme } from "../shared/host.js";
import { App } from "./app.js";

export async function render() {
  document.documentElement.lang = "en";
  followTheme();
  await Promise.all(["../shared/theme.css", "whatif.css"].map((name) => addStylesheet(new URL(name, import.meta.url))));
  const settings = await get("settings");
  if (settings.installed) return new App(document.body, settings);
  const how = el("pre", {}, 'pip install ".[whatif]"   # in your clone of beholder-hooks');
  document.body.append(el("div", { className: "pane" }, el("h2", {}, "What-If needs the whatif extra"), how, "Then restart TensorBoard."));
}
