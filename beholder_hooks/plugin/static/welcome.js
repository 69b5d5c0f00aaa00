// What the tab shows until there is data: the line to add.

import { el } from "./dom.js";

const LINES = [
  ["Your own loop: torch, TensorFlow or NumPy", "beholder_hooks import Beholder", "beholder = Beholder(LOGDIR, model)\nbeholder.update(loss=loss)  # once for each step"],
  ["Keras", "beholder_hooks.tf import BeholderCallback", "model.fit(x, y, callbacks=[BeholderCallback(LOGDIR)])"],
  ["Lightning", "beholder_hooks.torch import BeholderCallback", "Trainer(callbacks=[BeholderCallback(LOGDIR)])"],
  ["Hugging Face Trainer", "beholder_hooks.torch import BeholderTrainerCallback", "Trainer(model, args, callbacks=[BeholderTrainerCallback(LOGDIR)])"],
  ["MonitoredSession", "beholder_hooks.tf import BeholderHook", "MonitoredSession(hooks=[BeholderHook(LOGDIR)])"],
];

export function welcome() {
  return el(
    "div",
    { className: "welcome", hidden: true },
    el("h2", {}, "No Beholder data yet"),
    el("p", {}, "Add a line to your training script, with LOGDIR at or below TensorBoard's --logdir. This page starts by itself."),
    ...LINES.flatMap(([name, from, line]) => [el("h3", {}, name), el("pre", {}, `from ${from}\n${line}`)]),
  );
}
