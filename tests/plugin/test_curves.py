import numpy as np
import tensorboardX
import torch
from playwright.sync_api import expect
from torch import nn

from beholder_hooks import Beholder
from tests.support.browser import Tab
from tests.support.http import request
from tests.support.watching import takes


def train(run, first, losses):
    with (
        Beholder(run) as beholder,
        tensorboardX.SummaryWriter(str(run), filename_suffix=f".{first}.{losses[0]}") as writer,
    ):
        for step, loss in enumerate(losses, first):
            writer.add_scalar("logged", loss, step)
            beholder.update(arrays=[np.ones(2)], step=step, loss=loss)


def test_curves_follow_a_resume_and_a_rerun(board, run):
    def curves():
        take = takes(run)[-1].name
        replies = (request(board.url, f"scalars?run={run.name}&take={take}&tag={tag}")[1] for tag in ("loss", "logged"))
        return [[(line["steps"], line["values"]) for line in reply["lines"]] for reply in replies]

    train(run, 0, [5.0] * 8 + [np.nan] * 4)
    train(run, 6, [1.0] * 3)
    assert curves() == [[(list(range(9)), [5] * 6 + [1] * 3)]] * 2
    train(run, 0, [2.0, 3.0])
    assert curves() == [[([0, 1], [2, 3])]] * 2


def test_a_plain_loop_has_curves_with_no_other_writer(page, board, run):
    torch.manual_seed(0)
    model = nn.ModuleDict({"block": nn.TransformerEncoderLayer(16, 4, 16, batch_first=True)})
    optimizer, x = torch.optim.SGD(model.parameters(), 0.25), torch.randn(4, 12, 16)
    with Beholder(run, model, strict=True) as beholder:
        for step in range(20):
            optimizer.zero_grad()
            (model.block(x) - x).square().mean().backward()
            optimizer.step()
            beholder.update(loss={"a": 1.0 + step, "b": 1.0})
    tab = Tab(page, board.url, run.name)
    expect(tab(".curve .reading")).to_have_text("2 to 21")
    linear = tab(".curve .values").get_attribute("d")
    tab(".curve input[type=checkbox]").check()
    expect(tab(".curve .values")).not_to_have_attribute("d", linear)
    tab.label("Scalar").select_option("learning_rate")
    expect(tab(".curve .reading")).to_have_text("0.25 to 0.25")
    tab.label("Scalar").select_option("block.self_attn: entropy in nats")
    expect(tab(".curve .values")).to_have_count(4)
    expect(tab(".curve .reading")).to_contain_text("in head 0 to head 3, from a sample")
