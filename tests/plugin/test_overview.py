"""The whole model at a glance: tiles, the table of layers, true extremes, the change since a keyframe, and LoRA."""

import copy
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from playwright.sync_api import expect
from torch import nn

from beholder_hooks import Beholder, read_run
from tests.support import oracles
from tests.support.browser import Tab, training
from tests.support.watching import live, until

BLOCKS, LOUD = 8, "blocks.5.fc"


class Net(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        torch.manual_seed(0)
        parts = [
            {"fc": nn.Linear(width, width), "act": nn.Tanh(), "out": nn.Linear(width, width)} for _ in range(BLOCKS)
        ]
        self.blocks = nn.ModuleList(map(nn.ModuleDict, parts))

    def forward(self, x):
        for block in self.blocks:
            x = x + block.out(block.act(block.fc(x)))
        return x


def stepper(model, width=16):
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-3)

    def step(_):
        optimizer.zero_grad()
        (loss := model(torch.randn(8, width)).square().mean()).backward()
        optimizer.step()
        return {"loss": loss}

    return step


def trained(folder, model, steps, width=16):
    """With a copy of the model at each step."""
    step, copies = stepper(model, width), []
    with Beholder(folder, model, health="every_step", strict=True) as beholder:
        for at in range(steps):
            beholder.update(**step(at))
            copies.append(copy.deepcopy(model.state_dict()))
    return SimpleNamespace(folder=folder, model=model, copies=copies)


@pytest.fixture(scope="module")
def finished(board):
    model = Net()
    model.get_submodule(LOUD).weight.data *= 300
    return trained(board.root / "overview", model, 12)


@pytest.fixture(scope="module")
def adapted(board):
    model = get_peft_model(Net(200), LoraConfig(r=16, lora_alpha=48, target_modules=["fc", "out"]))
    return trained(board.root / "adapted", model, 5, width=200)


def test_a_laptop_shows_every_layer_and_the_table_sorts_marks_and_opens_one(page, board, finished):
    page.set_viewport_size({"width": 1366, "height": 586})
    tab = Tab.alone(page, board, finished.folder)
    expect(tab(".tile[data-step='11']")).to_have_count(2 * BLOCKS)
    expect(tab(".block h4")).to_have_text([f"blocks.{at}" for at in range(BLOCKS)])
    expect(tab(".tile").last).to_be_in_viewport(ratio=1)
    sizes = {
        name[: -len(".weight")]: float(w.square().mean().sqrt())
        for name, w in finished.copies[-1].items()
        if w.ndim == 2
    }
    tab.button("Weight RMS").click()
    expect(tab("tbody tr[data-layer]").first).to_have_attribute("data-layer", LOUD)
    cells = tab("td[data-column=weight_rms] span").all_inner_texts()
    assert list(map(float, cells)) == pytest.approx(sorted(sizes.values(), reverse=True), rel=6e-3)
    loud = tab(f"[data-layer='{LOUD}']")
    expect(loud.locator("[data-column=weight_rms]")).to_have_class(re.compile("unusual"))
    assert loud.locator("[data-column=gradient_norm] path").get_attribute("d").count("L") == 11
    expect(tab(f".tile[data-name='weights/{LOUD}.weight']")).to_have_class(re.compile("unusual"))
    tab(".legend input").check()
    expect(loud.locator("th small")).to_contain_text("Weight RMS: ")
    loud.click()
    for name in (f"weights/{LOUD}.weight", f"gradients/{LOUD}.weight", f"activations/{LOUD}"):
        tab.step(name)
        expect(tab.section(name).locator("canvas")).to_be_in_viewport(ratio=1)
    page.reload()
    expect(tab("section")).to_have_count(5)


def test_tiles_are_live_and_ask_the_trainer_for_a_few_values_of_the_layers_on_screen(page, board, run):
    model = Net(100)
    with training(run, stepper(model, 100), model=model):
        tab = Tab.alone(page, board, run, view="overview", filter="blocks.2")
        names = {"weights/blocks.2.fc.weight", "weights/blocks.2.out.weight"}
        until(lambda: set(live(run)) == names)
        assert all(section.sample.size <= 2048 for section in live(run).values())
        step = live(run).popitem()[1].step
        until(lambda: int(tab(".tile").first.get_attribute("data-step") or 0) > step)
        tab.label("Activations").check()
        until(lambda: "activations/blocks.2.act" in live(run))


def test_a_finished_run_shows_the_change_since_the_start_or_since_any_keyframe(page, board, finished):
    name = "blocks.0.fc.weight"
    tab = Tab.alone(page, board, finished.folder, view="tensors")

    def shows_change_from(step):
        change = (finished.copies[-1][name] - finished.copies[step][name]).T.numpy()
        expect(tab.section(f"weights/{name}")).to_contain_text(f"change from step {step} to 11")
        most = np.abs(change).max()
        return tab.shows(f"weights/{name}", oracles.colours(change, "coolwarm", -most, most))

    tab.label("Change since the start").check()
    assert shows_change_from(0)
    expect(tab.label("Colormap")).to_be_disabled()
    tab.label("Step").fill("8")
    tab.button("Compare with step 8").click()
    tab.button("Last").click()
    assert shows_change_from(8)
    tab.label("Current values").check()
    expect(tab.label("Colormap")).to_be_enabled()


def test_lora_shows_its_merged_update_first_and_its_factors_get_most_of_a_keyframe(page, board, adapted):
    layer = adapted.model.base_model.model.blocks[0].fc
    delta, name = layer.get_delta_weight("default").detach(), "weights/base_model.model.blocks.0.fc.lora_update.default"
    tab = Tab.alone(page, board, adapted.folder, view="tensors", range="full")
    expect(tab("section").first).to_have_attribute("data-name", name)
    assert tab.shows(name, oracles.colours(delta.T.numpy()))
    share = re.search(r"3 . B·A: about ([\d.]+)% of the base", tab.section(name).inner_text())[1]
    assert float(share) == pytest.approx(100 * float(delta.norm() / layer.base_layer.weight.norm()), rel=0.1)
    trains = ["lora_" in each for each in tab("section").evaluate_all("all => all.map(node => node.dataset.name)")]
    assert trains == sorted(trains, reverse=True) and not all(trains)
    weights = [each for each in read_run(adapted.folder).frame(4).values() if each.name.startswith("weights/")]
    assert sum(each.sample.size * (1 if "lora_" in each.name else -1) for each in weights) > 0


def test_a_sample_gives_the_true_extremes_and_a_click_shows_one_even_after_the_run(page, board, run):
    array = np.random.default_rng(0).normal(size=(4, 60, 3000)).astype(np.float32)
    array[2, 31, 1447], array[0, 0, 0] = 1864, 22
    with Beholder(run, health="every_step") as beholder:
        beholder.update(arrays={"h": array})
    tab = Tab.alone(page, board, run)
    section = tab.section("arrays/h")
    expect(section.locator(".range")).to_contain_text("to 22 in the sample")
    expect(section.locator(".colour-bar")).to_contain_text("above")
    assert section.locator("canvas").bounding_box()["width"] > 0.6 * section.bounding_box()["width"]
    tab.label("Colour range").select_option("full")
    expect(section.locator(".colour-bar")).not_to_contain_text("above")
    section.get_by_role("button", name="1,864").click()
    expect(section.locator(".found")).to_have_text("[2, 31, 1447] = 1864.0 at step 0")
