"""A pill that was scaled up from a sample says so, from the file to the page."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from beholder_hooks import Beholder, read_run
from beholder_hooks.core.data import health
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.store import health_files
from tests.support.browser import Tab
from tests.support.http import request
from tests.support.stores import chunk_of, resume, write_health
from tests.support.watching import ROOT, takes

EXACT = health.of_piece(np.arange(4.0))
ESTIMATE = health.extrapolated(EXACT, 400)
PILLS = {step: {"arrays/big": EXACT if step == 1 else ESTIMATE, "arrays/small": EXACT} for step in range(3)}


@pytest.fixture
def take(run):
    with Beholder(run, health="off") as beholder:
        for _ in PILLS:
            beholder.update(arrays={"big": np.eye(20), "small": np.eye(2)})
    write_health(takes(run)[0], PILLS)
    return takes(run)[0]


def test_the_flag_is_stored_beside_rows_that_older_readers_understand(run, take):
    assert {step: read_run(run).health(step) for step in PILLS} == PILLS
    with np.load(take / "health/0-2.npz", allow_pickle=False) as stored:
        assert stored["rows"].size == 6 * 15 and stored["estimated"].tolist() == [1, 0, 0, 0, 1, 0]


def test_chunks_without_the_flag_are_exact():
    assert not any(each.estimated for each in read_run(ROOT / "tests/fixtures/format1").health(3).values())


def test_the_flag_survives_merging_and_thinning(tmp_path):
    merged = health_files.Chunk()
    merged.absorb(chunk_of({-1: {"arrays/small": EXACT}}), [-1])
    merged.absorb(chunk_of(PILLS), [1, 2])
    Folder(tmp_path).write(health_files.path_of(merged.span), merged.dump())
    again = health_files.read(Folder(tmp_path), (-1, 2))
    for step in (1, 2):
        assert {name: pill.health for name, pill in again.pills(step).items()} == PILLS[step]


def test_the_routes_mark_estimates_even_in_a_take_that_was_resumed(board, run, take):
    resume(run, 1, 3)
    names = json.dumps(["arrays/big"])
    events = request(board.url, "health_pills", form={"run": run.name, "node_names": names})[1]["arrays/big"]
    assert [event.get("estimated") for event in events] == [True, None, True]
    rows = request(board.url, "health_map", run=run.name, take=takes(run)[-1].name, source="arrays")[1]["rows"]
    assert [row.get("estimated") for row in rows] == [[0, 2], None, None]


def test_the_pill_its_tooltip_and_the_health_map_say_so(page, board, run, take):
    tab, words = Tab(page, board.url, run.name), "estimated from a sample"
    big, small = (tab.section(f"arrays/{name}").locator(".health") for name in ("big", "small"))
    expect(big).to_have_text(words)
    assert words in big.locator(".pill").get_attribute("title")
    assert words not in small.locator(".pill").get_attribute("title") + small.inner_text()
    tab(".health-map summary").click()
    expect(tab(".health-map")).to_contain_text(words)
    canvas = tab(".map canvas")
    for share, ending in ((0.1, f"step 0: 1.87, {words}"), (0.5, "step 1: 1.87")):
        canvas.hover(position={"x": share * canvas.bounding_box()["width"], "y": 4})
        expect(tab(".health-map .reading")).to_have_text(f"arrays/big at {ending}")
