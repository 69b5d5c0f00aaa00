"""torch.compile sees no recompilation and no graph break from us."""

import gc
import time

import pytest
import torch
from torch._dynamo.utils import counters

from beholder_hooks import Beholder, read_run
from tests.support.torch_jobs import bits, convnet, train
from tests.support.watching import watched_closely


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = convnet()

    def forward(self, x):
        return self.body(x)


@pytest.fixture(autouse=True)
def no_collections():
    """JAX has a callback at each collection, and one inside compiled code counts as a frame."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("order", ["compiled first", "watched first", "warmed up first", "in place"])
def test_a_compiled_model_compiles_as_it_would_without_us(logdir, order):
    def result(watch):
        torch._dynamo.reset()
        counters.clear()
        graphs, model, beholder = [], Net(), None

        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        if watch and order == "watched first":
            beholder = Beholder(logdir, model, strict=True)
        compiled = (
            model.compile(backend=backend) or model if order == "in place" else torch.compile(model, backend=backend)
        )
        if order == "warmed up first":
            list(train(compiled, 2))
        if watch and not beholder:
            beholder = Beholder(logdir, model if order == "warmed up first" else compiled, strict=True)
        for loss in train(compiled, 70):
            if beholder:
                beholder.update(loss=loss)
                time.sleep(0.01)
        if beholder:
            beholder.close()
        return graphs, dict(counters["graph_break"]), dict(counters["frames"]), bits(model)

    with watched_closely(logdir, "weights/body.conv.weight", "activations/body.relu"):
        watched = result(watch=True)
    assert watched == result(watch=False) and len(watched[0]) == 1
    assert "weights/body.conv.weight" in read_run(logdir).frame(0)
