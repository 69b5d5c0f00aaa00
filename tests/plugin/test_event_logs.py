import json

import numpy as np
import pytest
import tensorboardX
from playwright.sync_api import expect
from tensorboard.compat.proto.event_pb2 import Event

from beholder_hooks import Beholder
from beholder_hooks.core.files.logdir import open_logdir
from beholder_hooks.events.debugger import DebuggerIndex
from tests.support.browser import Tab
from tests.support.event_files import framed, write
from tests.support.http import request


def pill(step, node="layer:1/MatMul:0:DebugNumericSummary", dtype=2, numbers=None):
    content = np.array([step, np.nan, *range(10)] if numbers is None else numbers, np.float64).tobytes()
    value = {"tag": "__health_pill__", "node_name": node, "tensor": {"dtype": dtype, "tensor_content": content}}
    return Event(step=step, wall_time=step / 2, summary={"value": [value]})


def test_old_debugger_files_are_served_across_files_and_as_they_grow(board, run):
    def pills(**form):
        return request(
            board.url, "health_pills", form={"run": run.name, "node_names": json.dumps(["layer:1/MatMul", "x"]), **form}
        )

    write(run, framed(*map(pill, range(500))), "events.debugger.1")
    last = framed(pill(777), pill(777, "layer:1/MatMul:3:DebugNumericSummary"))
    write(run, framed(*map(pill, range(500, 700))) + last[:30], "events.debugger.2")
    expected = {
        "wall_time": 166.5,
        "step": 333,
        "node_name": "layer:1/MatMul",
        "output_slot": 0,
        "value": [333, "NaN", *range(10)],
    }
    assert pills(step=333) == (200, {"layer:1/MatMul": [expected]}) and pills(step=777) == (200, {})
    write(run, last[30:], "events.debugger.2")
    assert [event["output_slot"] for event in pills(step=777)[1]["layer:1/MatMul"]] == [0, 3]
    steps = [event["step"] for event in pills()[1]["layer:1/MatMul"]]
    assert (steps[0], steps[-1], len(set(steps))) == (0, 777, 100)


def test_malformed_pills_are_skipped_with_a_warning(logdir):
    bad = [
        pill(1, "MatMul:x:DebugNumericSummary"),
        pill(1, "a:0:DebugNumericSummary", dtype=1),
        pill(1, "a:0:DebugNumericSummary", numbers=[1]),
    ]
    write(logdir, framed(*bad, pill(2, "a:0:DebugNumericSummary")), "events.debugger.1")
    index = DebuggerIndex(open_logdir(logdir))
    with pytest.warns(UserWarning, match=r"Skipped the health pill .* in .*events\.debugger\.1 at offset") as caught:
        index.update()
    assert len(caught) == 2 and [each["step"] for each in index.pills(["a", "MatMul"], None)["a"]] == [2]


def test_the_loss_is_drawn_live_along_the_timeline_and_a_click_on_its_spike_shows_the_nearest_frame(page, board, run):
    with Beholder(run) as beholder, tensorboardX.SummaryWriter(str(run / "train")) as writer:
        for step in range(5000):
            beholder.update(arrays=[np.full(2, np.nan if step >= 4000 else step)])
            writer.add_scalar("train/loss", 50 if step == 241 else 1 / (step + 1), step)
    tab = Tab(page, board.url, run.name)
    expect(tab(".curve .reading")).to_have_text("2.00e-4 to 50")
    with tensorboardX.SummaryWriter(str(run / "train"), filename_suffix=".later") as writer:
        writer.add_scalar("accuracy", 0.5, 10)
    expect(tab.label("Scalar").locator("option")).to_have_text(["train/loss", "accuracy"])
    plot = tab(".curve svg")
    spike = {"x": plot.bounding_box()["width"] * 241 / 4999 + 3, "y": 20}
    plot.hover(position=spike)
    expect(tab(".curve .reading")).to_have_text("step 241: 50")
    plot.click(position=spike)
    expect(tab(".step")).to_have_text("Step 256")
    tab.label("Smoothing").fill("0")
    expect(tab(".curve .smoothed")).to_have_attribute("d", tab(".curve .values").get_attribute("d"))
    tab(".ticks b").click()
    expect(tab(".step")).to_have_text("Step 4,000")
