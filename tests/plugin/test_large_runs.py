"""Thousands of tensors, and hundreds of takes. How fast it is, `benchmarks/large_runs.py` measures."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from beholder_hooks import Beholder
from tests.support.browser import Tab
from tests.support.http import request
from tests.support.stores import resume, train
from tests.support.watching import until

COUNT, SICK = 3000, 2222
pytestmark = pytest.mark.filterwarnings("ignore::beholder_hooks.BeholderWarning")


@pytest.fixture(scope="module")
def ask(board):
    """Tensor `t<n>` is filled with n + 1, but one has a NaN at the second step."""
    with Beholder(board.root / "large", health="every_step") as beholder:
        arrays = {f"t{at}": np.full((4, 4), at + 1.0) for at in range(COUNT)}
        beholder.update(arrays=arrays)
        arrays[f"t{SICK}"][0, 0] = np.nan
        beholder.update(arrays=arrays)
    take = until(lambda: (s := request(board.url, "state", run="large")[1]).get("run") == "large" and s)["take"]
    return lambda route, **query: request(board.url, route, run="large", take=take, **query)[1]


def test_the_state_is_whole_unless_less_is_asked_for(ask):
    whole = ask("state")
    assert len(whole["sections"]) == len(whole["health"]) == COUNT
    brief = ask("state", layout=whole["layout"], pills=f"7,{SICK},{COUNT}")
    assert "sections" not in brief and len(json.dumps(brief)) < 10_000
    assert brief["health"] == {name: whole["health"][name] for name in ("arrays/t7", f"arrays/t{SICK}")}
    assert ask("state", layout="another", pills="")["sections"] == whole["sections"]


def test_a_change_of_shape_is_a_new_layout(board, run):
    with Beholder(run) as beholder:
        for size in (2, 2, 3):
            beholder.update(arrays=[np.eye(size)])
    until(lambda: request(board.url, "state", run=run.name)[1].get("run") == run.name)
    first, same, other = (request(board.url, "state", run=run.name, step=step)[1]["layout"] for step in range(3))
    assert first == same != other


def test_a_row_of_many_tensors_shows_the_largest_or_the_one_that_is_not_finite(ask):
    whole = {row["name"]: row["cells"] for row in ask("health_map", source="arrays")["rows"]}
    assert whole["arrays/t41"] == [[42, 0, 0, 0]] * 2 and whole[f"arrays/t{SICK}"][1][1:] == [1, 0, 0]
    rows = ask("health_map", source="arrays", rows=100)["rows"]
    assert len(rows) == 100 and [name for row in rows for name in row["names"]] == list(whole)
    for row in rows:
        sick = f"arrays/t{SICK}" in row["names"]
        shown = [row["names"][pick] for pick in row["picks"]]
        assert shown == [row["names"][-1], f"arrays/t{SICK}" if sick else row["names"][-1]]
        assert row["cells"] == [whole[name][column] for column, name in enumerate(shown)]
    filtered = ask("health_map", source="arrays", rows=100, filter="T29*99 arrays")["rows"]
    assert filtered == [{"name": "arrays/t2999", "cells": whole["arrays/t2999"]}]


def test_the_page_holds_only_the_sections_near_the_screen_and_reaches_all(page, board, ask):
    tab = Tab(page, board.url, "large")

    def shown(at):
        section = tab.section(f"arrays/t{at}")
        assert tab.step(f"arrays/t{at}") == 1
        expect(section).to_be_in_viewport()
        expect(section.locator(".pill")).to_be_visible()
        until(lambda: tab("section").count() <= 150)

    shown(0)
    tab(".sections").evaluate("(node) => node.scrollTo(0, node.scrollHeight)")
    shown(COUNT - 1)
    tab(".finding").click()
    shown(SICK)
    tab.label("Filter tensors").fill("t1234")
    shown(1234)
    tab.label("Filter tensors").fill("")
    tab.frame.get_by_role("button", name="t1500", exact=True).click()
    shown(1500)


def test_the_tab_has_a_finding_from_hundreds_of_resumes_ago(board, run):
    train(run, range(10), nan_from=5)
    resume(run, 300, 10)
    state = until(lambda: (s := request(board.url, "state", run=run.name)[1]).get("run") == run.name and s)
    assert [finding["found_step"] for finding in state["findings"]] == [5] and state["steps"][0] == 0
    steps = request(board.url, "health_map", run=run.name, take=state["take"], source="arrays")[1]["steps"]
    assert (steps[0], steps[-1]) == (0, 309) and 5 in steps
