import json

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from playwright.sync_api import expect

from beholder_hooks import Beholder
from tests.support.browser import Tab
from tests.support.http import request
from tests.support.watching import until

ODD = np.array([[np.nan, -np.inf, -2], [0, 5, np.inf]], np.float32)


@pytest.fixture(scope="module")
def pills(board):
    with Beholder(board.root / "pills", health="every_step") as beholder:
        for step in range(700):
            beholder.update(arrays={"odd": ODD, "step": np.full(2, step), "nan": np.full(2, np.nan)})
    (board.root / "no pills").mkdir()
    return lambda **form: request(board.url, "health_pills", form={"run": "pills", **form})


def test_a_pill_is_what_debug_numeric_summary_gives(pills):
    code, reply = pills(node_names=json.dumps(["arrays/odd", "arrays/nan", "unknown"]), step=333)
    (event,) = reply["arrays/odd"]
    assert code == 200 and set(reply) == {"arrays/odd", "arrays/nan"}
    assert event.pop("value") == pytest.approx(
        tf.raw_ops.DebugNumericSummary(input=ODD, tensor_name="t:0").numpy().tolist()
    )
    assert event == {"wall_time": event["wall_time"], "step": 333, "node_name": "arrays/odd", "output_slot": 0}
    assert reply["arrays/nan"][0]["value"][8:12] == ["Infinity", "-Infinity", "NaN", "NaN"]


def test_without_a_step_the_reply_is_a_sample_with_both_ends(pills):
    events = pills(node_names='["arrays/step"]')[1]["arrays/step"]
    assert (len(events), events[0]["step"], events[-1]["step"]) == (100, 0, 699)
    assert all(event["value"][10] == event["step"] for event in events)
    assert pills(node_names='["arrays/step"]', step=700) == (200, {})


@pytest.mark.parametrize(
    ("form", "code"),
    [({}, 400), ({"node_names": "["}, 400), ({"node_names": '"a"'}, 400), ({"node_names": "[1]"}, 400),
     ({"node_names": "[]", "step": "1.5"}, 400), ({"node_names": "[]", "step": ""}, 400),
     ({"node_names": "[]", "run": "no pills"}, 404), ({"node_names": "[]", "run": "nowhere"}, 404),
     ({"node_names": "[]", "run": "../board0/pills"}, 400), ({"node_names": "[]", "run": "/"}, 400)],
)  # fmt: skip
def test_bad_requests_get_their_status(pills, form, code):
    assert pills(**form)[0] == code


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
def test_other_methods_get_405(board, method):
    assert request(board.url, "health_pills", method=method)[0] == 405


def test_a_finding_leads_to_its_tensor_and_step_and_a_nan_outside_the_sample_gets_a_badge(page, board, run):
    arrays = {f"filler{at}": np.eye(16) for at in range(5)} | {"big": np.ones((4000, 30), np.float32)}
    with Beholder(run, health="every_step") as beholder:
        for step in range(100):
            arrays["big"][1234, 7] = np.nan if step >= 41 else 1
            beholder.update(arrays=arrays)
    tab = Tab(page, board.url, run.name)
    tab.button("NaN first appeared at step 41 in the array big").click()
    big = tab.section("arrays/big")
    expect(big).to_be_in_viewport()
    expect(tab(".step")).to_have_text("Step 41")
    expect(big.locator(".badge")).to_have_text(["1 NaN at step 41, first at [1234, 7]"])
    assert "1 NaN, 119,999 positive" in big.locator(".pill").get_attribute("title")
    tab.button("Before: step 32").click()
    expect(tab(".step")).to_have_text("Step 32")
    expect(big.locator(".badge")).to_have_count(0)
    tab(".health-map summary").click()
    canvas = tab(".map canvas")
    last_row = "c => [...c.getContext('2d').getImageData(0, c.height - 1, c.width, 1).data]"
    until(lambda: canvas.evaluate("c => c.width") == 100)
    is_green = (np.reshape(canvas.evaluate(last_row), (100, 4)) == (0, 255, 0, 255)).all(axis=1)
    assert is_green.tolist() == [step >= 41 for step in range(100)]


def test_a_section_opens_into_its_histogram_and_says_when_figures_are_of_a_sample(page, board, run):
    small, large = (np.random.default_rng(0).gamma(2, size=shape) for shape in ((4, 200), (3000, 100)))
    with Beholder(run) as beholder:
        for step in range(9):
            beholder.update(arrays={"small": small * (step + 2) / 10, "large": large})
    tab = Tab(page, board.url, run.name)
    for name in ("small", "large"):
        tab.section(f"arrays/{name}").get_by_role("button", name="Histogram").click()
    section = tab.section("arrays/small")
    expect(section.locator("polygon")).to_have_count(5)
    figures = [float(text) for text in section.locator("dd").all_inner_texts()]
    moments = (
        small.mean(),
        np.median(small),
        small.std(),
        scipy.stats.skew(small, None),
        scipy.stats.kurtosis(small, None),
    )
    assert figures[:5] == pytest.approx(moments, rel=1e-3)
    expect(section.locator(".basis")).to_have_text("At step 8, of all values")
    expect(tab.section("arrays/large").locator(".basis")).to_contain_text("from a sample of 23,100 values")


def test_tensorboards_own_histogram_tab_has_our_histograms(board, run):
    with Beholder(run) as beholder:
        beholder.update(arrays={"w": np.arange(100.0)})
    query = {"run": f"{run.name}/beholder", "tag": "histograms/arrays/w/values"}
    until(lambda: query["run"] in request(board.url, "tags", plugin="histograms")[1], seconds=60)
    ((_, step, buckets),) = request(board.url, "histograms", plugin="histograms", **query)[1]
    assert (step, sum(count for _, _, count in buckets), buckets[0][0], buckets[-1][1]) == (0, 100, 0, 99)
    assert request(board.url, "distributions", plugin="distributions", **query)[0] == 200
