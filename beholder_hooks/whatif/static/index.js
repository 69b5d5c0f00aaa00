// TensorBoard imports this module and calls render().

import { get } from "../shared/api.js";
import { addStylesheet, el } from "../shared/dom.js";
import { followTheme } from "../shared/host.js";
import { App } from "./app.js";

export async function render() {
  followTheme();
  const link = () => window.parent.location.hash.slice(1);
  const app = await start(link());
  // A link that is pasted into an open TensorBoard changes only the hash, and reloads nothing.
  window.parent.addEventListener("hashchange", () => app?.memory.isNew(link()) && location.reload());
}

/** `link` is the part of the address that may fill the set-up dialog. */
export async function start(link) {
  document.documentElement.lang = "en";
  await Promise.all(["../shared/theme.css", "whatif.css"].map((name) => addStylesheet(new URL(name, import.meta.url))));
  const settings = await get("settings");
  if (settings.installed) return new App(document.body, settings, link);
  const how = el("pre", {}, 'pip install ".[whatif]"   # in your clone of beholder-hooks');
  document.body.append(el("div", { className: "pane" }, el("h2", {}, "What-If needs the whatif extra"), how, "Then restart TensorBoard."));
}
