// TensorBoard imports this module and calls render().

import { App } from "./app.js";
import { addStylesheet } from "./dom.js";
import { followTheme } from "./host.js";

export async function render() {
  document.documentElement.lang = "en";
  followTheme();
  await Promise.all(["theme.css", "beholder.css", "overview.css", "comparison.css"].map((name) => addStylesheet(new URL(name, import.meta.url))));
  new App(document.body);
}
