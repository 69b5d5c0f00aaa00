"""The page, when trainers and TensorBoard come and go."""

import numpy as np
from playwright.sync_api import expect

from beholder_hooks import Beholder, read_run
from tests.support import oracles
from tests.support.browser import Tab, doomed_training, training
from tests.support.programs import free_ports, tensorboard
from tests.support.watching import takes, until


def bar(at):
    return np.eye(7)[at % 7]


def test_after_kill_9_the_page_says_that_the_run_stopped_and_still_shows_it(page, board, run):
    with doomed_training(run):
        tab = Tab(page, board.url, run.name)
        expect(tab(".state")).to_have_text("Live")
    expect(tab(".state")).to_have_text("Stopped")
    assert tab.shows("arrays/0", oracles.colours([[0, 1]]))


def test_a_resumed_run_is_one_timeline_and_each_take_can_be_picked(page, board, run):
    for steps, shift in ((range(20), 0), (range(10, 30), 3)):
        with Beholder(run) as beholder:
            for step in steps:
                beholder.update(arrays=[bar(step + shift)], step=step)
    tab = Tab(page, board.url, run.name)
    expect(tab("footer .summary")).to_have_text(f"{5 + len(read_run(run).steps)} keyframes")
    for step, shift in ((4, 0), (18, 3)):
        tab.label("Step").fill(str(step))
        assert tab.shows("arrays/0", oracles.colours([bar(step + shift)]))
        assert f"at step {step}:" in until(
            lambda step=step: next((t for t in [tab(".pill").get_attribute("title")] if f" {step}:" in t), None)
        )
    tab.label("Take").select_option(takes(run)[0].name)
    expect(tab(".step")).to_have_text("Step 19")


def test_ten_tabs_stay_live_through_a_restart_of_tensorboard(page, logdir):
    (port,) = free_ports(1)

    def all_move(tabs):
        for tab in tabs:
            before = tab.step("arrays/0")
            until(lambda tab=tab, before=before: tab.step("arrays/0") > before)
        return True

    with training(logdir, lambda step: {"arrays": [bar(step)]}):
        with tensorboard("--logdir", logdir, port=port) as url:
            entry = f"{url}data/plugin_entry.html?name=beholder"  # the tab alone: ten whole TensorBoards load slowly
            tabs = [Tab(page, url)] + [Tab(page.context.new_page(), entry) for _ in range(9)]
            assert all_move(tabs)
        expect(tabs[0](".state")).to_have_text("Offline")
        with tensorboard("--logdir", logdir, port=port):
            assert all_move(tabs)
            expect(tabs[0](".problems li")).to_have_count(0)
