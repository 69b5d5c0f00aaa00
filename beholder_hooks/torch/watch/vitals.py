"""Puts together what the optimizers, the gradients and the forward pass tell of a step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from beholder_hooks.core.data.finding import NOT_CLEARED
from beholder_hooks.core.data.signs import Held, Sign, Watched
from beholder_hooks.core.data.sources import GRADIENTS, WEIGHTS
from beholder_hooks.core.measure import losses
from beholder_hooks.core.measure.tensors import Tensor, holding
from beholder_hooks.core.measure.vitals import Figure, Norms, UsualRate, Vitals
from beholder_hooks.torch.deepspeed_lookup import Lookup
from beholder_hooks.torch.replay.running_pass import loss_in_progress
from beholder_hooks.torch.scaling import Scaling
from beholder_hooks.torch.tree import is_compiled, joined, places
from beholder_hooks.torch.watch.branches import Branches
from beholder_hooks.torch.watch.inspection import Inspection
from beholder_hooks.torch.watch.norms import Applied, GradientNorms, Measured, Told
from beholder_hooks.torch.watch.optimizers import Known, Optimizers, UsualSteps, highest, rate_of
from beholder_hooks.torch.watch.outsiders import Outsiders


class TorchVitals(Vitals):
    def __init__(self, roots: Mapping[str, Any], scaling: Scaling, deepspeed: Lookup, given: Sequence[Any]) -> None:
        """`roots` are the models, each by the prefix of its names. `given` are their optimizers, if we were told."""
        self._roots, self._scaling, self._deepspeed, self._given = roots, scaling, deepspeed, given
        self._optimizers = Optimizers(given, self._on_step)
        self._modules: dict[int, tuple[str, Any]] = {}
        self._parameters: dict[str, Any] = {}
        self._gradient_norms = GradientNorms({})
        self._inspection: Inspection | None = None
        self._outsiders, self._branches = Outsiders(), Branches()
        self._checks, self._step = False, 0  # a forecast
        self._steps_after_update = self._was_told = False  # of late
        # Since the last update:
        self._stepped: list[Known] = []
        self._passed = False  # a backward pass has come after the last of those
        self._norms: Measured | None = None
        self._told: Figure | None = None
        self._scale: Figure | None = None
        self._engine_rate: Figure | None = None

    def for_group(self, members: Mapping[str, Vitals]) -> "TorchVitals":
        own = {key: each for key, each in members.items() if isinstance(each, TorchVitals)}
        roots = {f"{key}/{prefix}": root for key, each in own.items() for prefix, root in each._roots.items()}
        return TorchVitals(roots, self._scaling, self._deepspeed, self._given)

    def start(self, checks: bool) -> None:
        self._checks = checks
        self._list()
        self._optimizers.start()

    def sentinel(self) -> Tensor | None:
        first = next((each for each in self._built() if each.requires_grad), None)
        return None if first is None else Tensor(GRADIENTS, holding(None), owner=holding(first))

    def with_branches(self, first: Tensor, second: Tensor) -> Callable[[], Any] | None:
        if self._deepspeed.find() or not (first.owner and second.owner):
            return None
        return self._branches.reader(first.owner(), second.owner())

    def size(self) -> tuple[int, int]:
        sizes = [each.numel() for each in self._built() if each.requires_grad]
        return len(sizes), sum(sizes)

    def note_loss(self, loss: Any) -> None:
        """For a trainer that tells of it before the backward pass."""
        if self._inspection is not None and self._inspection.losses_left > 0:
            self._inspection.see_loss(loss)

    def note_norm(self, norm: Any) -> None:
        """For a trainer that has the global norm. A distributed tensor may hold only this rank's part of it."""
        if type(norm) is torch.Tensor or isinstance(norm, float):
            self._told = losses.figure_of(norm)
            self._optimizers.end_usual()

    def passed(self, step: int) -> None:
        self._passed, self._step = True, step
        if self._optimizers.is_away:
            self._optimizers.come_back()
        if self._inspection is not None and self._inspection.losses_left > 0:
            self._inspection.see_loss(loss_in_progress())

    def measure(self) -> None:
        if (deepspeed := self._deepspeed.find()) is not None:  # its scheduler steps before we hear of it again
            self._engine_rate, self._scale = rate_of(deepspeed.engine.optimizer), deepspeed.loss_scale()
            return
        first = next(iter(self._parameters.values()), None)
        scale, is_carried = self._scaling.scale_of(first)
        self._scale = None if scale is None else losses.figure_of(scale)
        self._norms = self._gradient_norms.measure(scale if is_carried else None)

    def end_step(self, step: int) -> tuple[Figure | None, Figure | None, Norms | None]:
        stepped, scale, is_before_step = self._stepped, self._scale, self._passed or not self._stepped
        norms: Norms | None = self._norms
        if is_before_step:
            rate = self._rate_to_come()
        else:
            rate = stepped[0].rate if len(stepped) == 1 else highest([each.rate for each in stepped])
            if self._optimizers.are_several and (parts := [(each.norms, each.held) for each in stepped if each.norms]):
                norms = Applied(parts)
        if self._engine_rate is not None and (deepspeed := self._deepspeed.find()) is not None:
            rate, self._engine_rate = self._engine_rate, None
            self.note_norm(deepspeed.gradient_norm())
        self._steps_after_update = self._passed if stepped else self._steps_after_update
        self._was_told = self._told is not None
        if self._told is not None:
            norms, self._told = Told(self._told, norms), None
        self._stepped, self._passed, self._norms, self._scale, self._step = [], False, None, None, step + 1
        return rate, scale, norms

    def usual_rate(self, measured: bool) -> UsualRate | None:
        optimizers, ours = self._optimizers, self._optimizers.ours
        if not measured or self._was_told or optimizers.is_away or len(ours) != 1 or self._deepspeed.find():
            return None
        optimizers.usual = UsualSteps(ours[0], self._step, self._steps_after_update)
        return optimizers.usual.rate_at

    def pop_norms(self) -> Norms | None:
        norms, self._norms = self._norms, None
        return norms

    def end_routine(self) -> None:
        self._optimizers.end_usual()
        if (usual := self._optimizers.usual) is not None:
            self._optimizers.usual, self._step, self._passed = None, usual.step, usual.comes_after_update

    def inspect(self) -> None:
        self._end_inspection()
        self._list()
        hooks = not any(is_compiled(root) or isinstance(root, torch.jit.ScriptModule) for root in self._roots.values())
        self._inspection = Inspection(self._modules, self._parameters, self._outsiders, hooks)

    def signs(self) -> list[Sign]:
        inspection, ours = self._end_inspection(), self._optimizers.ours
        signs: list[Sign] = [*self._outsiders.signs(), *(sign for each in ours for sign in each.clearing.signs())]
        self._branches = inspection.branches if inspection else self._branches
        trained = {name for name, each in self._parameters.items() if each.requires_grad}
        if self._optimizers.has_stepped and ours:
            held = {name for each in ours for name in each.held}
            trained &= held
            signs.append(Held(weights=frozenset(f"{WEIGHTS}/{name}" for name in held), optimizers=len(ours)))
            signs += [Watched(kinds=frozenset({NOT_CLEARED}))] * any(each.clearing.has_looked for each in ours)
        return signs + list(inspection.signs(trained) if inspection else ())

    def settings(self) -> Mapping[str, Any]:
        return self._optimizers.settings()

    def stop(self) -> None:
        self._end_inspection()
        self._optimizers.stop()

    def _built(self) -> Iterator[Any]:
        return (each for each in self._parameters.values() if not torch.nn.parameter.is_lazy(each))

    def _rate_to_come(self) -> Figure | None:
        optimizers = [each.optimizer() for each in self._stepped or self._optimizers.ours]
        return highest([rate_of(each) for each in optimizers if each is not None])

    def _on_step(self, known: Known) -> None:
        self._passed, known.norms = False, self._norms
        if known not in self._stepped:
            self._stepped.append(known)
        known.steps += 1
        if known.steps >= known.clearing.due and self._checks:
            usual = self._optimizers.usual
            known.clearing.stepped(known.held, known.steps, usual.step if usual else self._step)

    def _end_inspection(self) -> Inspection | None:
        inspection, self._inspection = self._inspection, None
        if inspection is not None:
            inspection.stop()
        return inspection

    def _list(self) -> None:
        self._modules, names, self._parameters = {}, dict[int, str](), {}
        for prefix, root in self._roots.items():
            for name, _, module, _ in places(root):
                self._modules.setdefault(id(module), ((prefix + name).rstrip("/"), module))
                for key, parameter in module._parameters.items():
                    if parameter is not None and id(parameter) not in names and parameter.is_leaf:
                        names[id(parameter)] = full = prefix + joined(name, key)
                        self._parameters[full] = parameter
        self._gradient_norms = GradientNorms(self._parameters)
        self._optimizers.match(names)
