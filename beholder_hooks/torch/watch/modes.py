"""Sees in which mode the layers ran that are being trained."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from beholder_hooks.core.data.census import parent_of
from beholder_hooks.core.data.signs import EvalMode
from beholder_hooks.core.data.sources import ACTIVATIONS

_DROPOUT, _NORM = "dropout", "norm"


class Modes:
    """Of one step.

    Freezing batch norm on purpose leaves the layers around it in training mode, and freezing a backbone leaves nothing
    in it to train. `model.eval()` does neither.
    """

    def __init__(self) -> None:
        self._in_training: dict[str, bool] = {}  # by module, in any of its calls
        self._idle: dict[str, str] = {}  # each module's kind
        self._any_at_work = False

    def see(self, name: str, module: Any, output: Any) -> None:
        self._in_training[name] = module.training or self._in_training.get(name, False)
        if not self._any_at_work and (kind := _minds_the_mode(module)):
            first = output[0] if isinstance(output, tuple) and output else output
            if module.training:
                self._any_at_work = True
            elif getattr(first, "requires_grad", False):
                self._idle[name] = kind

    def sign(self, parameters: Mapping[str, Any], trained: Collection[str]) -> EvalMode | None:
        if self._any_at_work or not self._idle:
            return None
        learns: dict[str, bool] = {}  # by each module that has parameters in it
        sizes = {True: 0, False: 0}
        for name, parameter in parameters.items():
            place = name
            while place:
                place = parent_of(place)
                learns[place] = learns.get(place, False) or name in trained
            if name in trained and (mode := self._in_training.get(parent_of(name))) is not None:
                sizes[mode] += parameter.numel()
        kinds = {name: kind for name, kind in self._idle.items() if _is_among_learners(name, learns)}
        dropouts = sum(kind == _DROPOUT for kind in kinds.values())
        if not kinds or sizes[False] <= sizes[True] or (sizes[True] and not dropouts):
            return None
        first = next(iter(kinds)) or "output"
        return EvalMode(tensor=f"{ACTIVATIONS}/{first}", dropouts=dropouts, norms=len(kinds) - dropouts)


def _is_among_learners(name: str, learns: Mapping[str, bool]) -> bool:
    while name and name not in learns:
        name = parent_of(name)
    return learns.get(name, False)


def _minds_the_mode(module: Any) -> str:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return _DROPOUT * (module.p > 0)
    if isinstance(module, nn.modules.batchnorm._NormBase):
        return _NORM * module.track_running_stats
    if isinstance(module, nn.MultiheadAttention | nn.RNNBase):
        return _DROPOUT * (module.dropout > 0 and getattr(module, "num_layers", 2) > 1)
    names = getattr(getattr(type(module).forward, "__code__", None), "co_names", ())
    if "training" in names and any(name.startswith("dropout") and name not in module._modules for name in names):
        rates = [value for key, value in vars(module).items() if "drop" in key or key == "p"]  # as `F.dropout`
        return _DROPOUT * all(rate != 0 for rate in rates if isinstance(rate, int | float))
    return ""
