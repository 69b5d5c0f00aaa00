"""Decides whether a bad step may be run again, and where.

The user's code must not run twice in a process whose run could go on. So on a CPU it runs in a forked child. Where
there can be none, it runs here, and only once the step has spoilt the weights.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from beholder_hooks.core.data.incident import Incident
from beholder_hooks.core.measure.adapters import Investigator, Tap
from beholder_hooks.core.measure.vitals import Batch
from beholder_hooks.torch import deepspeed_engine
from beholder_hooks.torch.quantized import is_packed
from beholder_hooks.torch.replay import batches, child, values
from beholder_hooks.torch.replay.bad_step import BadStep
from beholder_hooks.torch.replay.origins import ObstacleError
from beholder_hooks.torch.replay.recorder import CallRecorder
from beholder_hooks.torch.replay.rerun import Setting
from beholder_hooks.torch.replay.running_pass import loss_in_progress
from beholder_hooks.torch.tree import is_flat_shard, places

_SECONDS = 60.0  # well within the time for which other ranks wait
_MOST_COPIED_BYTES = 4_000_000_000  # of trainable weights, which wait on the host while the optimizer steps
_MAY_GO_ON = (
    "the weights were still finite at update(), and here a step is run again only once it has spoilt them: that could "
    "change a run which goes on"
)


class TorchInvestigator:
    """Implements `adapters.Investigator`."""

    def __init__(self, roots: Mapping[str, Any], sharded: Callable[[], object] = bool) -> None:
        """`roots` are the models, each by the prefix of its names. `sharded` tells of an engine that we cannot run."""
        self._roots, self._sharded = roots, sharded
        self._put_off: Callable[[Tap], Incident] | None = None
        self.recorder: CallRecorder | None = None

    def for_group(self, members: Mapping[str, Investigator]) -> "TorchInvestigator":
        own = {key: each for key, each in members.items() if isinstance(each, TorchInvestigator)}
        roots = {f"{key}/{prefix}": root for key, each in own.items() for prefix, root in each._roots.items()}
        return TorchInvestigator(roots, lambda: any(each._sharded() for each in own.values()))

    def start(self, on_call: Callable[[], None], on_bad_loss: Callable[[Any], None]) -> None:
        self.recorder = CallRecorder(list(self._roots.values()), on_call, on_bad_loss)

    def examine_data(self) -> None:
        return None  # in torch a NaN in the data reaches the loss

    def batch_size(self) -> int | None:
        return batches.batch_size(self.recorder.calls) if self.recorder else None

    @torch.no_grad()
    def batch(self, age: int, most_bytes: int) -> Batch | None:
        steps = [self.recorder.calls, *self.recorder.earlier] if self.recorder else []
        return batches.batch_of(steps[age], most_bytes) if age < len(steps) else None

    def forget(self, thorough: bool) -> None:
        self._put_off = None
        if self.recorder:
            self.recorder.forget(thorough)

    def stop(self) -> None:
        recorder, self.recorder, self._put_off = self.recorder, None, None
        if recorder:
            recorder.stop()

    @torch.no_grad()
    def investigate(self, tap: Tap, loss: Any, weights_intact: bool) -> Incident:
        if self._put_off is not None:
            return self._put_off(tap)
        recorder = self.recorder
        assert recorder is not None
        recorder.pause()
        if not (calls := list(recorder.calls)):
            why = "it ran inside compiled code" if recorder.gave_way else "no call of the model was seen"
            return Incident(obstacle=f"the step cannot be run again: {why}")
        parameters = self._parameters()
        is_sharded = self._sharded() or any(map(_is_shard, parameters))
        step = BadStep(calls, loss_in_progress() if loss is None else loss, [] if is_sharded else parameters)
        if is_sharded:
            return step.without_replay("a model under FSDP or DeepSpeed cannot be run again by one rank")
        bad_weights = sum(bool(values.bad_value(each)) for each in parameters)
        models = {id(call.module) for call in step.calls if not call.is_loss}
        # No optimizer can have applied a call that no backward pass has followed.
        is_stepped = not weights_intact and any(call.first_node < recorder.last_pass for call in step.calls)
        if is_stepped or (bad_weights > 1 and len(models) > 1 and len(self._roots) > 1):  # one of several may have
            done = "spoilt" if bad_weights else "changed"
            advice = '. Run again with health="every_step"' * (not all(each.is_cpu for each in parameters))
            return step.without_replay(f"the optimizer had {done} the weights before the step could run again{advice}")
        replay = partial(self._replay, step, bad_weights)
        if child.IS_POSSIBLE and all(each.is_cpu for each in parameters):
            return replay(tap, None)
        if bad_weights:
            return replay(tap, {})
        return self._put_off_replay(step, [each for each in parameters if each.requires_grad])

    def _put_off_replay(self, step: BadStep, trained: list[Any]) -> Incident:
        step.shrink()
        if any(type(each) is not nn.Parameter for each in trained):
            return step.without_replay("weights of a tensor subclass cannot be copied for a second run of the step")
        if sum(each.nbytes for each in trained) > _MOST_COPIED_BYTES:
            return step.without_replay("the weights are too large to copy for a second run of the step")
        weights = {id(each): each.data.to("cpu", copy=True) for each in trained}
        known = step.without_replay(_MAY_GO_ON)

        def if_lost(tap: Tap) -> Incident:
            return self._replay(step, 0, tap, weights) if any(map(values.bad_value, trained)) else known

        self._put_off = if_lost
        return replace(known, is_put_off=True)

    def _replay(self, step: BadStep, bad_weights: int, tap: Tap, weights: Mapping[int, Any] | None) -> Incident:
        """In this process if it is given `weights`, and otherwise in a child."""
        names = {id(at.module): prefix + at.name for prefix, root in self._roots.items() for at in places(root)}
        outputs, deadline = {prefix: f"{prefix}output" for prefix in self._roots}, time.monotonic() + _SECONDS
        setting = Setting(names, outputs, weights or {}, step.used, not step.loss_is_bad, deadline, weights is None)
        work = partial(step.replayed, setting, tap)
        try:
            incident, taken = child.in_a_child(work, _SECONDS) if weights is None else work()
        except Exception as error:  # whatever the user's model raises
            return step.without_replay(str(ObstacleError.of(error)))
        if taken is not None:
            tap.adopt(taken)
        return replace(incident, bad_weights=bad_weights)

    def _parameters(self) -> list[Any]:
        modules = [place.module for root in self._roots.values() for place in places(root)]
        own = [(module, key, each) for module in modules for key, each in module._parameters.items()]
        found = {id(each): each for module, key, each in own if each is not None and not is_packed(module, key, each)}
        return [each for each in found.values() if not nn.parameter.is_lazy(each)]


def _is_shard(parameter: Any) -> bool:
    return is_flat_shard(parameter) or hasattr(parameter, "_local_tensor") or deepspeed_engine.is_partitioned(parameter)
