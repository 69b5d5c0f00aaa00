"""The fixed cost of a run: the early updates 0, 1, 2, 4 ... 256, and close(), on all threads."""

import tempfile
import time

import torch_models
from measuring import heading, row, spread

from beholder_hooks import Beholder


def fixed_cost(name: str) -> list[float]:
    model, costs = torch_models.build(name), []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as logdir:
            started, training = time.process_time(), 0.0
            with Beholder(logdir, model, overhead=1e-6) as beholder:
                for update in range(258):
                    if update & (update - 1) == 0:  # only a captured step needs a real pass
                        before = time.thread_time()
                        model.zero_grad()
                        (loss := model.loss()).backward()
                        training += time.thread_time() - before
                    beholder.update(loss=loss)
                # Activations are sampled inside those passes, so take off what the passes cost without us.
            total, before = time.process_time() - started, time.thread_time()
            for _ in range(10):
                model.zero_grad()
                model.loss().backward()
            costs.append(total - min(training, time.thread_time() - before))
    return costs


if __name__ == "__main__":
    heading("Model", "Fixed cost")
    for name in ("small", "resnet18", "gpt2"):
        row(name, spread(fixed_cost(name), 1, " s"))
