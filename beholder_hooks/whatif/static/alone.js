// The entry point of the page that show() serves. It has no TensorBoard around it, so the browser gives the theme.

import { start } from "./index.js";

const dark = matchMedia("(prefers-color-scheme: dark)");
const follow = () => document.documentElement.classList.toggle("dark", dark.matches);
dark.addEventListener("change", follow);
follow();
await start("");
