"""Decides which of a step's calls to run again, and what to say if none shows the fault."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from beholder_hooks.core.data.incident import NAN, Incident, Link, Stage
from beholder_hooks.core.data.sources import LOSS
from beholder_hooks.core.measure.adapters import Investigator, Tap
from beholder_hooks.core.measure.vitals import Batch
from beholder_hooks.torch import deepspeed_engine
from beholder_hooks.torch.backend import BACKEND
from beholder_hooks.torch.replay import batches, loss_graph, values
from beholder_hooks.torch.replay.calls import Call
from beholder_hooks.torch.replay.recorder import CallRecorder
from beholder_hooks.torch.replay.rerun import Rerun, about_input, batch_size_of, inputs_of, named_tensors
from beholder_hooks.torch.replay.tracker import ObstacleError
from beholder_hooks.torch.tree import is_flat_shard, places

_SECONDS = 60.0  # well within the time for which other ranks wait
_UNREPRODUCED = (
    "running the step again did not reproduce it. It may have come from another rank, from code outside the model, "
    "or from randomness or state that we could not restore"
)


class TorchInvestigator:
    """Implements `adapters.Investigator`."""

    def __init__(self, roots: Mapping[str, Any], sharded: Callable[[], object] = bool) -> None:
        """`roots` are the models, each by the prefix of its names. `sharded` tells of an engine that we cannot run."""
        self._roots, self._sharded = roots, sharded
        self.recorder: CallRecorder | None = None

    def for_group(self, members: Mapping[str, Investigator]) -> "TorchInvestigator":
        own = {key: each for key, each in members.items() if isinstance(each, TorchInvestigator)}
        roots = {f"{key}/{prefix}": root for key, each in own.items() for prefix, root in each._roots.items()}
        return TorchInvestigator(roots, lambda: any(each._sharded() for each in own.values()))

    def start(self, on_call: Callable[[], None]) -> None:
        self.recorder = CallRecorder(list(self._roots.values()), on_call)

    def examine_data(self) -> None:
        return None  # in torch a NaN in the data reaches the loss

    def batch(self, age: int, most_bytes: int) -> Batch | None:
        steps = [self.recorder.calls, *self.recorder.earlier] if self.recorder else []
        with torch.no_grad():
            return batches.batch_of(steps[age], most_bytes) if age < len(steps) else None

    def forget(self, thorough: bool) -> None:
        if self.recorder:
            self.recorder.forget(thorough)

    def stop(self) -> None:
        recorder, self.recorder = self.recorder, None
        if recorder:
            recorder.stop()

    def investigate(self, tap: Tap, loss: Any, weights_intact: bool) -> Incident:
        assert self.recorder is not None
        self.recorder.pause()
        loss = loss_graph.loss_in_progress() if loss is None else loss
        calls = [call for call in self.recorder.calls if call.arrived] or list(self.recorder.calls)
        if not calls:
            why = "it ran inside compiled code" if self.recorder.gave_way else "no call of the model was seen"
            return Incident(obstacle=f"the step cannot be run again: {why}")
        try:
            with torch.no_grad():
                return self._examine(calls, tap, loss, weights_intact)
        except Exception as error:  # whatever the user's model raises
            failure = f"running the step again failed ({type(error).__name__}: {error!s:.100})"
            obstacle = str(error) if isinstance(error, ObstacleError) else failure
            return _bad_data(calls) or Incident(obstacle=obstacle)

    def _examine(self, calls: list[Call], tap: Tap, loss: Any, weights_intact: bool) -> Incident:
        parameters = [each for root in self._roots.values() for each in root.parameters()]
        if self._sharded() or any(map(_is_shard, parameters)):
            raise ObstacleError("a model under FSDP or DeepSpeed cannot be run again by one rank")
        bad_weights = sum(bool(values.bad_value(each)) for each in parameters)
        # Of several models, one's optimizer may have stepped already.
        several = (
            bad_weights > 1
            and len({id(call.module) for call in calls if not call.is_loss}) > 1
            and len(self._roots) > 1
        )
        if bad_weights and (several or not weights_intact):
            are_known = not any(call.inputs_changed or call.computed for call in calls if not call.is_loss)
            raise ObstacleError(  # which is not told if an input turns out to be bad
                "the optimizer had spoilt the weights before the step could be run again. "
                + "The inputs were finite. " * are_known
                + 'Run again with health="every_step"'
            )
        names = {id(at.module): prefix + at.name for prefix, root in self._roots.items() for at in places(root)}
        outputs, deadline = {prefix: f"{prefix}output" for prefix in self._roots}, time.monotonic() + _SECONDS
        loss_is_bad = _is_bad(loss) or any(_is_bad(call.loss) for call in calls)
        # In order of time, because one model's output may be another's input; but a bad batch before good ones.
        for call in sorted(calls, key=lambda call: not (_is_bad(call.loss) or _got_bad_gradient(call))):
            if call.inputs_changed:
                raise ObstacleError("the step's inputs have been changed in place since, so it cannot be run again")
            if incident := Rerun(call, names, outputs, tap, deadline).run(backward=not loss_is_bad):
                value = values.bad_value(_tensor(loss if call.loss is None else call.loss)) or NAN
                ending = (Link(LOSS, "", value),) * (loss_is_bad and not call.is_loss)
                return _with_batch(
                    replace(incident, bad_weights=bad_weights, chain=incident.chain + ending), calls, call
                )
        return self._blame_the_loss(calls, loss, loss_is_bad)

    def _blame_the_loss(self, calls: list[Call], loss: Any, loss_is_bad: bool) -> Incident:
        own = [call for call in calls if not call.is_loss]
        # If the gradient at the output was not kept, the last parameter's is the nearest to it.
        nearest = [each.grad for each in own[-1].module.parameters() if values.is_plain(each.grad)][-1:]
        unkept = not any(call.returned for call in own)
        struck = [call for call in own if _got_bad_gradient(call) or _is_bad(call.loss)]
        struck = struck or own[-1:] * (unkept and any(map(values.bad_value, nearest)))
        gave_nan = any(values.bad_value(output) == NAN for call in own for output in call.outputs)
        if gave_nan or not (struck or loss_is_bad):
            raise ObstacleError(_UNREPRODUCED)
        call = (struck or own)[-1]
        if any(arrived.ndim == 0 for arrived in call.arrived.values()) and not _got_bad_gradient(call):
            raise ObstacleError(_UNREPRODUCED)  # the model computes its own loss
        if not loss_is_bad and any(later.computed for later in own[own.index(call) + 1 :]):
            raise ObstacleError("it was made in the backward pass of code that lies between the model's modules")
        loss = _tensor(loss if call.loss is None else call.loss)
        arrived, size = (nearest, None) if unkept else (list(call.arrived.values()), batch_size_of(call))
        incident = _bad_data([call], Stage.TARGET) or loss_graph.blame(calls, arrived, size, loss)
        # Compiled code, or weights that have been stepped since, may behave otherwise than our replay did.
        certain = incident.certain and bool(incident.argument or incident.suspects)
        return _with_batch(replace(incident, certain=certain), calls, call)


def _bad_data(calls: list[Call], stage: Stage | None = None) -> Incident | None:
    """A non-finite input, or else a non-finite part of a trainer's batch. To find it, nothing need be run."""
    for call in calls:
        if call.inputs_changed:
            continue
        inputs = {} if stage else {n: t for n, t in inputs_of(call).items() if id(t) not in call.computed}
        for name, tensor in (inputs | dict(named_tensors({"batch": call.batch}))).items():
            if (value := values.bad_value(tensor)) == NAN or (value and not values.is_mask(tensor)):
                rows = values.worst(values.bad_rows(tensor, batch_size_of(call), even_all=True))
                incident = about_input(call, name, computed=False)
                if name not in inputs:
                    incident = Incident(Stage.TARGET, tensor=LOSS, argument=name, certain=bool(stage))
                incident = replace(incident, value=value, index=values.first_bad(tensor), examples=rows)
                return _with_batch(incident, calls, call)
    return None


def _with_batch(incident: Incident, calls: list[Call], call: Call) -> Incident:
    rows = list(incident.examples)
    data = batches.data_of(calls, call) if rows else {}
    return replace(incident, batch={name: BACKEND.copy(each[rows], ()) for name, each in data.items()})


def _is_bad(loss: Any) -> bool:
    return bool(values.bad_value(_tensor(loss)))


def _tensor(loss: Any) -> Any:
    return torch.tensor(loss) if isinstance(loss, float | np.floating) else loss


def _got_bad_gradient(call: Call) -> bool:
    return any(map(values.bad_value, call.arrived.values()))


def _is_shard(parameter: Any) -> bool:
    return is_flat_shard(parameter) or hasattr(parameter, "_local_tensor") or deepspeed_engine.is_partitioned(parameter)
