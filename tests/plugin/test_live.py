"""Watching a run whose shapes vary, a paused one, and one of many."""

import json
import re

import numpy as np
from playwright.sync_api import expect

from beholder_hooks import Beholder
from beholder_hooks.core.data import layout
from tests.support import oracles
from tests.support.browser import Tab, training
from tests.support.programs import free_ports, tensorboard
from tests.support.watching import live, store, until


def text(step):
    """[batch, height, width, channels], of which the batch and the sides vary. A value spells its index and step."""
    shape = (3 if step % 3 else 2, *[20 + step * 7 % 11] * 2, 4)
    return np.tensordot([1e6, 1e4, 1e2, 1], np.indices(shape), 1) + step * 1e7


def test_a_tensor_whose_shape_varies_has_its_own_heading_keeps_its_zoom_and_has_a_change(page, board, run):
    assert layout.guess(text(0).shape).kind == "batch"
    with training(run, lambda step: {"arrays": {"x": text(step)}}):
        tab = Tab.alone(page, board, run)
        section, seen = tab.section("arrays/x"), {}

        def heading():
            step, facts = section.evaluate("node => [node.dataset.step, node.querySelector('.facts').textContent]")
            return seen.update({int(step): facts} if step else {}) or len(set(seen.values())) > 5

        until(heading)
        assert seen == {step: f"{list(text(step).shape)} float64" for step in seen}
        section.get_by_label("Go to index").fill("1, 12, 9, 2")
        section.get_by_label("Go to index").press("Enter")
        keyframes = len(list(store(run).glob("takes/*/frames/*")))
        until(lambda: len(list(store(run).glob("takes/*/frames/*"))) > keyframes + 2)
        first = tab.step("arrays/x")

        def found():
            match = re.fullmatch(r"\[1, 12, 9, 2\] = (\S+) at step (\S+)", section.locator(".found").inner_text())
            return (
                match and (step := int(match[2].replace(",", ""))) > first and float(match[1]) == step * 1e7 + 1120902
            )

        until(found)
        expect(section.get_by_label("Go to index")).to_be_focused()
        section.get_by_label("Reset zoom").click()
        tab.label("Change in the last step").check()
        expect(section.locator(".remarks")).to_contain_text(re.compile("change from step .* its shape varies"))
        expect(section.locator(".range")).to_contain_text("1.00e+7 to 1.00e+7")


def test_zooming_and_dragging_a_paused_picture_stay_at_its_step(page, board, run):
    def values(step):
        return np.random.default_rng(step).normal(size=(100, 700))

    with training(run, lambda step: {"arrays": {f"w{at}": values(step) for at in range(12)}}, pause=0.05):
        tab = Tab.alone(page, board, run, filter="w0", range="full")
        section = tab.section("arrays/w0")
        section.get_by_label("Go to index").fill("50, 300")
        section.get_by_label("Go to index").press("Enter")
        expect(section.locator(".remarks")).to_have_text(re.compile(r"^showing 16 of 100 rows \(43 to 58\)"))
        until(lambda: any(each.region for each in live(run).values()))  # until then it is cut from the whole picture
        step = tab.pause("arrays/w0")
        corner = section.locator("canvas").bounding_box()
        page.mouse.move(corner["x"] + 200, corner["y"] + 100)
        page.mouse.down()
        page.mouse.move(corner["x"] + 200 - 5 * 16, corner["y"] + 100 - 2 * 16)
        page.mouse.up()
        expect(section.locator(".remarks")).to_contain_text("the rest comes when you end the pause")
        moved = section.locator("canvas").bounding_box()
        assert (moved["x"], moved["y"], tab.step("arrays/w0")) == (corner["x"] - 5 * 16, corner["y"] - 2 * 16, step)
        section.get_by_label("Reset zoom").click()
        tab.label("Updates per second").fill("10")
        until(lambda: tab.step("arrays/w0") > step and not any(each.region for each in live(run).values()))
        whole = live(run)["arrays/w0"].step  # a frame before it may still be of the region that was dragged to
        until(lambda: tab.step("arrays/w0") >= whole)
        step = tab.pause("arrays/w0")
        section.get_by_label("Go to index").press("Enter")
        expect(section.locator(".remarks")).to_have_text(re.compile(r"^showing 16 of 100 rows \(43 to 58\)"))
        left, right = map(int, re.findall(r"\((\d+) to (\d+)\)", section.locator(".remarks").inner_text())[1])
        section.locator(".marker").evaluate("node => node.remove()")
        assert tab.shows("arrays/w0", oracles.colours(values(step)[43:59, left : right + 1]))


def test_the_tab_opens_on_the_live_run_and_a_click_made_while_tensorboard_is_down_arrives(page, logdir):
    names = [f"sweeps/resnet50_imagenet_lr0.00{rate}_warmup500_cosine_seed0" for rate in (1, 2, 3)]
    (port,) = free_ports(1)
    with training(logdir / names[1], lambda step: {"frame": np.zeros((4, 4, 3))}):
        for name in names[::2]:
            with Beholder(logdir / name) as beholder:
                beholder.update(arrays=[np.eye(2)])
        with tensorboard("--logdir", logdir, port=port) as url:
            tab = Tab(page, f"{url}data/plugin_entry.html?name=beholder")
            options = tab.label("Run").locator("option")
            expect(options).to_have_text([re.compile(each) for each in (r"^● .*0\.002.*live", r"0\.001", r"0\.003")])
            expect(tab.label("Run")).to_have_value(names[1])
            assert all(len(label) <= 22 for label in options.all_inner_texts()[1:])
            expect(tab.label("Colormap")).to_be_disabled()
        tab.label("Show all data").check()
        expect(tab(".problems")).to_contain_text("does not answer")
        with tensorboard("--logdir", logdir, port=port):
            expect(tab(".problems li")).to_have_count(0)
            assert json.loads((store(logdir / names[1]) / "config.json").read_text())["show_all"]
