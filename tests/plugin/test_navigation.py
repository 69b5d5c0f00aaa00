"""Finding one's way in a big model, and in a run's past."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from beholder_hooks import Beholder, read_run
from tests.support import oracles
from tests.support.browser import Tab, training
from tests.support.watching import live, store, until


def noise(step):
    return np.random.default_rng(step).normal(size=(6, 9)).astype(np.float32)


@pytest.fixture(scope="module")
def embedding():
    return np.random.default_rng(0).random((50257, 768), np.float32)


def hover(tab, name, x, y):
    tab.section(name).locator(".picture canvas").hover(position={"x": x, "y": y})
    expect(tab(".tooltip")).to_be_visible()
    index, value = re.match(r"(\[.*\]) = (\S+) at step", tab(".tooltip").inner_text()).groups()
    return tuple(json.loads(index)), np.float32(value)


def test_hover_zoom_pan_and_go_to_reach_exact_values_of_a_huge_embedding_live(page, board, run, embedding):
    with training(run, lambda step: {"arrays": {"wte": embedding}}):
        tab = Tab(page, board.url, run.name)
        section = tab.section("arrays/wte")
        tab.step("arrays/wte")
        index, value = hover(tab, "arrays/wte", 300, 50)
        assert index == (50 * 379, 300) and value == embedding[index]
        for _ in range(6):
            before = section.locator(".remarks").inner_text()
            section.locator(".picture canvas").dblclick(position={"x": 20, "y": 20})
            expect(section.locator(".remarks")).not_to_have_text(before)
        expect(section.locator(".remarks")).not_to_contain_text("1 in")
        index, value = hover(tab, "arrays/wte", 200, 100)
        assert value == embedding[index]
        page.mouse.down()
        page.mouse.move(300, 200, steps=3)
        page.mouse.up()
        until(lambda: (moved := hover(tab, "arrays/wte", 200, 100))[0] != index and moved[1] == embedding[moved[0]])
        for row, column in ((50256, 767), (0, 0), (31337, 401)):
            section.get_by_label("Go to index").fill(f"{row}, {column}")
            section.get_by_label("Go to index").press("Enter")
            expect(section.locator(".found")).to_contain_text(f"[{row}, {column}] = {embedding[row, column]!s} ")
        assert live(run)["arrays/wte"].values.size < 2000


def test_of_a_thousand_tensors_only_those_on_screen_are_captured(page, board, run):
    arrays = {f"blocks.{block}.{part}.weight": noise(block) for block in range(250) for part in ("q", "k", "v", "out")}
    with training(run, lambda step: {"arrays": arrays}):
        tab = Tab(page, board.url, run.name)
        assert 3 <= len(until(lambda: live(run))) <= 8
        tab("nav summary").filter(has_text=re.compile(r"^180 ")).click()
        tab("nav").get_by_role("button", name="v.weight").click()
        assert tab.shows("arrays/blocks.180.v.weight", oracles.colours(noise(180)))
        until(lambda: "arrays/blocks.180.v.weight" in live(run) and "arrays/blocks.0.q.weight" not in live(run))
        tab.label("Filter tensors").fill("24*.OUT")
        expect(tab("section:visible")).to_have_count(13)
        until(lambda: 0 < tab("section canvas").evaluate_all("all => all.filter(canvas => canvas.width).length") <= 8)


def test_change_shows_the_last_update_on_a_diverging_map_centred_on_zero(page, board, run):
    with training(run, lambda step: {"arrays": {"w": noise(step) + 3 * step}}):
        tab = Tab(page, board.url, run.name)
        tab.label("Change in the last step").check()
        expect(tab.section("arrays/w")).to_contain_text("change from step")
        step = tab.pause("arrays/w")
        change = (noise(step) + 3 * step) - (noise(step - 1) + 3 * (step - 1))
        most = float(np.abs(change).max())
        assert tab.shows("arrays/w", oracles.colours(change, "coolwarm", -most, most))
        expect(tab.section("arrays/w").locator(".colour-bar")).to_have_text(f"{-most:.3g}{most:.3g}")


def test_the_timeline_scrubs_and_plays_a_run_that_nobody_watched_and_the_url_shares_the_view(page, board, run):
    with Beholder(run) as beholder:
        for step in range(100):
            beholder.update(arrays={"w": noise(step), "other": noise(1)})
    tab = Tab(page, board.url, run.name)
    expect(tab(".step")).to_have_text("Step 99")
    tab.step("arrays/w")
    seen = tab.steps_shown("arrays/w")
    tab.button("Play").click()
    until(lambda: len(seen()) > 2 and tab.button("Play").is_visible())
    assert seen() == set(read_run(run).steps)
    tab.label("Step").fill("30")
    assert tab.shows("arrays/w", oracles.colours(noise(32)))
    tab.key_on_slider("ArrowLeft")
    tab.label("Filter tensors").fill("/w")
    tab.label("Colormap").select_option("viridis")
    until(lambda: "colormap=viridis" in (page.evaluate("location.href")))
    link = page.evaluate("location.href")
    tab.label("Colormap").select_option("plasma")
    until(lambda: "plasma" in (store(run) / "config.json").read_text())
    shared = Tab(page.context.new_page(), link)
    assert shared.shows("arrays/w", oracles.colours(noise(16), "viridis"))
    expect(shared(".step")).to_have_text("Step 16")
    expect(shared("section:visible")).to_have_count(1)
    assert "plasma" in (store(run) / "config.json").read_text()


def test_a_link_holds_a_close_up_and_a_finished_run_says_that_it_has_only_a_sample(page, board, run, embedding):
    with Beholder(run) as beholder:
        beholder.update(arrays={"wte": embedding})
    tab = Tab(page, board.url, run.name)
    tab.label("Go to index").fill("379 500")
    tab.label("Go to index").press("Enter")
    until(lambda: "zoom=16" in page.evaluate("location.href"))
    shared = Tab(page.context.new_page(), page.evaluate("location.href"))
    expect(shared(".remarks")).to_contain_text("needs a live trainer")
    expect(shared(".remarks")).to_contain_text("1 of 50,257 rows (index 379)")
