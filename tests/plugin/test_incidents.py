"""The chain under a finding, and where a click leads."""

import re
import urllib.error
import urllib.request
from dataclasses import replace

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from beholder_hooks import Beholder, Finding, read_run
from beholder_hooks.core.data.incident import Link
from tests.support.browser import Tab
from tests.support.http import request
from tests.support.stores import train, write_findings
from tests.support.watching import takes

pytestmark = pytest.mark.filterwarnings("ignore::beholder_hooks.BeholderWarning")
MARKUP = "y = x.exp()  # <img src=x onerror=alert(1)>"
CHAIN = (
    Link("exp", "2", "Infinity", location="/src/nets/model.py:41", code=MARKUP),
    *(Link("addmm", str(at), "Infinity") for at in range(3, 7)),
    Link("layer_norm", "7", "NaN"),
    Link("mse_loss", "", "NaN"),
    Link("mm", "0", "NaN", backward=True),
)
FINDING = Finding("non_finite", "activations/2", 4, 9, "Made by `exp` in `<b>`.", "exp", "", (1,), CHAIN, 4)


@pytest.fixture(scope="module")
def take(board):
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(8)))
    with Beholder(board.root / "incident", model, health="every_step") as beholder:
        for step in range(10):
            model(torch.randn(32, 32)).sum().backward()
            beholder.update(step=step)
    return takes(board.root / "incident")[-1]


def test_the_chain_leads_from_the_source_line_to_each_output_at_the_step_of_the_fault(page, board, take):
    write_findings(take, [FINDING])
    tab = Tab(page, board.url, "incident")
    expect(tab(".finding code")).to_have_text(["exp", "<b>"])
    expect(tab(".incident .source > *")).to_have_text(["nets/model.py:41", MARKUP])
    expect(tab(".chain li")).to_have_text(
        ["exp in 2 Infinity begins", "addmm in 3", "3 more", "layer_norm in 7 Infinity becomes NaN", "mse_loss",
         "backward mm in 0"]
    )  # fmt: skip
    tab.button("3 more").click()
    for click, name in ((tab.button("addmm in 6"), "activations/6"), (tab(".ticks b"), "activations/2")):
        click.click()
        expect(tab.section(name)).to_be_in_viewport()
        assert tab.step(name) == 4
    expect(tab(".substitute")).to_be_hidden()


def test_a_crash_is_told_and_marked_at_the_end_of_the_timeline(page, board, run):
    with pytest.raises(KeyError), Beholder(run) as beholder:
        for key in "aaab":
            beholder.update(arrays=[{"a": np.ones(3)}[key]], loss=1.0)
    tab = Tab.alone(page, board, run)
    expect(tab(".status .detail")).to_have_text("It crashed.")
    expect(tab(".finding code")).to_have_text("KeyError")
    expect(tab(".ticks b")).to_have_attribute("style", re.compile("left: 100%"))


def test_a_real_missing_feature_leads_to_the_output_that_it_spoiled(page, board, run):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with Beholder(run, model) as beholder:
        for step in range(25):
            x = torch.rand(8, 4)
            x[5, 2] = torch.nan if step == 21 else 0
            optimizer.zero_grad()
            (loss := model(x).sum()).backward()
            optimizer.step()
            beholder.update(loss=loss)
    tab = Tab(page, board.url, run.name)
    expect(tab(".incident .source")).to_contain_text("model(x).sum()")
    expect(tab(".chain li").first).to_contain_text("NaN comes in")
    tab(".finding").click()
    expect(tab.section("activations/0").locator("button.badge")).to_have_text("4 NaN at step 21, first at [5, 0]")


def test_many_findings_leave_room_for_the_pictures_and_the_loss_leads_to_one(page, board, take):
    outbreaks = [replace(FINDING, first_step=at, found_step=at, message=f"At {at}. " * 60) for at in range(1, 9)]
    write_findings(take, [replace(outbreaks[0], tensor="loss"), *outbreaks[1:]])
    tab = Tab(page, board.url, "incident")
    expect(tab(".chain").last).to_be_in_viewport()
    tab.button("At 1.").click()
    expect(tab(".substitute")).to_have_text("The loss has no picture. activations/7 is the last output before it.")
    expect(tab(".chain").first).to_be_visible()
    expect(tab(".chain").last).to_be_hidden()
    assert tab.step("activations/7") == 1
    assert tab(".sections").bounding_box()["height"] > 1.5 * tab(".findings").bounding_box()["height"]
    tab.button("Last").click()
    expect(tab(".substitute")).to_be_hidden()


@pytest.mark.parametrize(
    ("name", "shown"),
    [("activations/3", "activations/3"), ("activations/3.inner", "activations/3"), ("weights", "weights/0.weight"),
     ("arrays/5", "activations/5"), ("activations/", "activations/0")],
)  # fmt: skip
def test_a_tensor_without_a_picture_leads_to_its_nearest_relative(board, take, name, shown):
    reply = request(board.url, "evidence", run="incident", take=take.name, name=name, step=4)[1]
    assert (reply["step"], reply["name"]) == (4, shown)
    assert shown in read_run(board.root / "incident").frame(4)


def test_the_loss_leads_to_a_non_finite_tensor(board, run):
    with Beholder(run, torch.nn.Linear(2, 2), health="every_step") as beholder:
        for step in range(5):
            beholder.update(arrays={"fine": np.ones(2), "sick": np.full(2, np.nan if step == 3 else 1)}, step=step)
    reply = request(board.url, "evidence", run=run.name, take=takes(run)[-1].name, name="loss", step=3)[1]
    assert (reply["step"], reply["name"]) == (3, "arrays/sick") and "with non-finite values" in reply["remark"]


def test_no_route_serves_the_examples(board, run):
    take = train(run, range(6))
    write_findings(take, [FINDING], {"private": np.full((1, 4), 1918273645, np.int32)})
    path = f"takes/{take.name}/batches/4.npz"
    for route in ("state", "evidence", "histogram", "health_map", "scalars", "recording", "value"):
        for name in ("private", f"../{path}", path):
            query = f"run={run.name}&take={take.name}&step=4&source=arrays&name={name}"
            try:
                reply = urllib.request.urlopen(f"{board.url}data/plugin/beholder/{route}?{query}", timeout=60)
            except urllib.error.HTTPError as error:
                reply = error
            with reply:
                content = reply.read()
            assert reply.status < 500 and b"1918273645" not in content and np.int32(1918273645).tobytes() not in content


def test_a_finding_without_a_picture_leads_to_its_step_and_the_checks_say_what_was_left_out(page, board, take, run):
    write_findings(take, [Finding("rate_too_high", "loss", 2, 4, "The loss swings.", examples=(0, 1))])
    tab = Tab.alone(page, board, board.root / "incident")
    tab.button("Learning rate too high").click()
    expect(tab(".step")).to_have_text("Step 4")
    expect(tab.label("Weights")).to_be_checked()
    expect(tab(".substitute")).to_be_hidden()
    (checks := tab(".checks").first).locator("summary").click()
    expect(checks.locator("p").first).to_contain_text("Checked for: non-finite")
    expect(checks).to_contain_text(re.compile("Not checked for .*loss spike.*, because"))
    with Beholder(run, health="off") as beholder:
        beholder.update(arrays=[np.eye(2)])
    tab.label("Run").select_option(run.name)
    expect(tab(".unchecked")).to_contain_text("Nothing was checked, because")
