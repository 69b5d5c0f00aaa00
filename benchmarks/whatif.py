"""How long the What-If tab takes to respond with 10,000 examples and two models: from the event to the next paint."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import heading, row, spread
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from launch import tensorboard

_FUNCTION = """
import math
def custom_predict_fn(examples, bundle):
    return [1 / (1 + math.exp(-each.features.feature[bundle.model_name].float_list.value[0])) for each in examples]
"""
_TIMED = """async (node, [type, values]) => {
  const times = [];
  for (let turn = 0; turn < 30; turn++) {
    await new Promise((done) => setTimeout(done, 50));
    const started = performance.now();
    if (values) node.value = values[turn % values.length];
    const box = node.getBoundingClientRect();
    node.dispatchEvent(new MouseEvent(type, { clientX: box.left + 150 + 15 * turn, clientY: box.top + 200 }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    times.push(performance.now() - started);
  }
  return times;
}"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, sync_playwright() as playwright:
        random = np.random.default_rng(0)
        table = np.column_stack([random.normal(size=(10_000, 13)), random.integers(2, size=(10_000, 2))])
        header = ",".join([*(f"f{at}" for at in range(13)), "group", "truth"])
        np.savetxt(f"{root}/a.csv", table, "%g", ",", header=header, comments="")
        Path(root, "f.py").write_text(_FUNCTION)
        with tensorboard(root, 0, f"--whatif-use-unsafe-custom-prediction={root}/f.py") as url:
            page = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            ).new_page()
            dialog = ("path=a.csv", "most=10000", "model_name=f0", "compare=1", "model_name2=f1")
            page.goto(f"{url}#beholder_whatif" + "".join(f"&p.whatif.{field}" for field in dialog))
            tab = page.frame_locator("iframe[src*=whatif]")
            tab.get_by_role("button", name="Load and predict").click()
            tab.locator("dialog").wait_for(state="hidden", timeout=120_000)
            heading("Action", "CPU time of the page's thread", "Response", "Slowest")
            tools = page.context.new_cdp_session(page)
            tools.send("Performance.enable", {"timeDomain": "threadTicks"})

            def busy() -> float:
                metrics = tools.send("Performance.getMetrics")["metrics"]
                return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

            def timed(action: str, label: str, event: str, values: list[object] | None = None) -> None:
                started = busy()
                times = tab.get_by_label(label, exact=True).evaluate(_TIMED, [event, values])
                mean = f"{1000 * (busy() - started) / len(times):.0f} ms"
                row(action, mean, spread(times, 1, " ms"), f"{max(times):.0f} ms")

            timed("Select an example", "All examples", "click")
            tab.get_by_role("tab", name="Performance").click()
            tab.get_by_label("Ground truth", exact=True).select_option(label="truth")
            tab.get_by_label("And by").select_option(label="group")
            timed("Slice by two features", "Slice by", "change", ["feature:f2", "feature:f3"])
            timed("Move the threshold", "Threshold", "input", [0.3, 0.5, 0.7])
            timed("Make the slices equal", "Thresholds", "change", ["parity", "opportunity", "accuracy"])
