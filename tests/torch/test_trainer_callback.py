import time

import numpy as np
from transformers import TrainerCallback

from beholder_hooks import read_run
from beholder_hooks.torch import BeholderTrainerCallback
from tests.support.torch_jobs import bits
from tests.support.trainer_jobs import trainer
from tests.support.watching import watched_closely


def test_steps_are_the_trainers_through_accumulation_and_a_resume_and_tied_weights_appear_once(logdir):
    seen = {}

    class Witness(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            seen[state.global_step] = model.lm_head.weight.detach().clone()

    for first, last in ((1, 6), (7, 12)):
        settings = {"max_steps": last, "gradient_accumulation_steps": 3, "save_strategy": "steps", "save_steps": 6}
        job = trainer(logdir, BeholderTrainerCallback(strict=True), Witness(), **settings)
        job.train(resume_from_checkpoint=first > 1)
        run = read_run(logdir)
        assert (run.steps[0], run.steps[-1]) == (first, last)
        for step in run.steps:
            np.testing.assert_array_equal(run.frame(step)["weights/transformer.wte.weight"].values, seen[step])
        assert "weights/lm_head.weight" not in run.frame(last)


def test_training_is_bit_identical_watched_or_not(tmp_path):
    class Slow(TrainerCallback):
        def on_step_end(self, *_, **__):
            time.sleep(0.01)

    def result(*callbacks):
        job = trainer(tmp_path, *callbacks, max_steps=40, gradient_accumulation_steps=2)
        job.train()
        return bits(job.model)

    with watched_closely(tmp_path / "watched", "weights/transformer.wte.weight", "activations/lm_head"):
        watched = result(BeholderTrainerCallback(tmp_path / "watched", strict=True), Slow())
    assert result() == result(BeholderTrainerCallback(tmp_path / "unwatched", strict=True)) == watched
