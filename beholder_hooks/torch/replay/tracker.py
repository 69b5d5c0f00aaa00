"""Sees every operation of a replay, and carries each non-finite value's origin forward with it.

The first non-finite value is often harmless, like a mask's -inf. What counts is the origin of the one that arrives.
"""

import linecache
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import inf, isinf
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from beholder_hooks.core.data.frozen import Frozen
from beholder_hooks.core.data.incident import MOST_LINKS, NAN, Incident, Link, Stage
from beholder_hooks.torch.replay import reasons, source_lines, values
from beholder_hooks.torch.replay.sandbox import Sandbox
from beholder_hooks.torch.replay.source_lines import Line

_UNINITIALISED = ("empty", "new_empty", "resize")
_OVERWRITE = ("copy", "fill", "zero")
_SUMS = ("add", "linear", "matmul")  # in which an overflow can hide beside a mask
_LOSSES = ("nll_loss", "sum", "mean")


class ObstacleError(Exception):
    """Its text completes "The operation is unknown, because ..."."""


class Place(NamedTuple):
    module: str
    user: Line | None
    library: Line | None


class Taint(Frozen):
    """Of a tensor that holds a non-finite value."""

    order: int  # in which the origins came about
    incident: Incident | None  # None: it is a mask's, and meant
    rows: tuple[int, ...] | None = None  # the fewest that it has been seen in


class Tracker(TorchDispatchMode):
    def __init__(
        self, sandbox: Sandbox, site: Line | None, entry: CodeType, batch_size: int | None, deadline: float
    ) -> None:
        """`entry` is the function that calls the model, in the place of the user's line `site`."""
        super().__init__()
        self.modules: list[str] = []  # those that are running, outermost first
        self.in_backward = False
        self._sandbox, self._site, self._entry = sandbox, site, entry
        self._batch_size, self._deadline = batch_size, deadline
        self._taints, self._given = WeakIdKeyDictionary(), WeakIdKeyDictionary()  # by storage
        self._places: dict[int, Place] = {}  # by the number of the autograd node
        self._order = count()

    def give(self, tensor: Any, incident: Incident) -> None:
        """What to say if this input or weight turns out to be non-finite."""
        if values.is_plain(tensor):
            self._given[tensor.untyped_storage()] = tensor, incident

    def cause_of(self, tensors: list[Any]) -> Taint | None:
        """The earliest origin of their non-finite values, masks apart."""
        taints = (
            self._taint_of(each._values() if each.is_sparse else each) for each in tensors if values.bad_value(each)
        )
        return min((each for each in taints if each.incident), key=lambda each: each.order, default=None)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "c10d" in operator.namespace:
            raise ObstacleError("running the step again would need the other ranks")
        if time.monotonic() > self._deadline:
            raise ObstacleError("running the step again took too long")
        name, place, given = reasons.of_operator(operator), self._place(), tree_leaves((args, kwargs))
        written = list(_written(operator, args, kwargs))
        for each in (*written, *(each for each in given if isinstance(each, torch.Generator))):
            self._sandbox.protect(each)
        inputs = [each for each in given[name in _OVERWRITE and bool(written) :] if values.is_plain(each)]
        causes = self._taints_of(inputs) if written else None  # before they are overwritten
        result = operator(*args, **kwargs)
        if operator.is_view:
            return result
        outputs = [each for each in (written or tree_leaves(result)) if values.is_plain(each)]
        for output in outputs:
            if not written and not any(output.untyped_storage() is each.untyped_storage() for each in inputs):
                self._sandbox.own(output)
            if not name.startswith(_UNINITIALISED) and (value := values.bad_value(output)):
                causes = self._taints_of(inputs) if causes is None else causes
                step = _Step(name, place, args, inputs, output, value, any(_is_infinite(each) for each in given))
                self._taints[output.untyped_storage()] = self._taint(step, causes)
        return result

    def _backward_node(self) -> Any:
        """None in a forward pass, also in one that a checkpoint repeats. We may be inside the user's backward pass."""
        return torch._C._current_autograd_node() if self.in_backward and not torch.is_grad_enabled() else None

    def _place(self) -> Place:
        node = self._backward_node()
        if node is not None:
            place = self._places.get(node._sequence_nr(), Place("", self._site, None))
            own, _ = source_lines.innermost(sys._getframe(2), torch.autograd.backward.__code__)
            return Place(place.module, own, None) if own else place  # a hook, or a backward method of the user's
        user, library = source_lines.innermost(sys._getframe(2), self._entry)
        place = Place(self.modules[-1] if self.modules else "", user or self._site, library)
        self._places.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _taints_of(self, inputs: list[Any]) -> list[tuple[Any, Taint]]:
        return [(each, self._taint_of(each)) for each in inputs if values.bad_value(each)]

    def _taint_of(self, tensor: Any) -> Taint:
        storage = tensor.untyped_storage()
        if storage not in self._taints:
            whole, incident = self._given.get(storage, (tensor, None))
            value = values.bad_value(whole)
            if incident is None or (incident.stage is not Stage.WEIGHT and value != NAN and _is_meant(whole, incident)):
                return Taint(-1, None)
            incident = replace(incident, value=value, index=values.first_bad(whole))
            rows = None if incident.stage is Stage.WEIGHT else values.bad_rows(whole, self._batch_size, True)
            self._taints[storage] = Taint(next(self._order), incident, rows)
        return self._taints[storage]

    def _taint(self, step: "_Step", causes: list[tuple[Any, Taint]]) -> Taint:
        node = self._backward_node()
        name = step.name if node is None else reasons.of_node(node)
        line = step.place.library or step.place.user
        code = linecache.getline(*line).strip()[:200] if line else ""
        link = Link(name, step.place.module, step.value, node is not None, source_lines.text(line), code)
        cause = min((taint for _, taint in causes if taint.incident), key=lambda taint: taint.order, default=None)
        if cause is not None:
            return self._passed_on(cause, link, step.output)
        masked = bool(causes) or step.has_infinite_scalar
        if masked and step.value != NAN and not _is_more_than_a_mask(step, causes):
            return Taint(-1, None)
        is_nan = step.value == NAN
        if node is None:
            reason = reasons.forward(name, step.args, step.output, is_nan, masked)
        else:
            reason = reasons.backward(name, step.output, is_nan, reasons.has_a_zero(step.inputs[-1:]))
        incident = Incident(
            Stage.FORWARD if node is None else Stage.BACKWARD,
            operation=name,
            module=step.place.module,
            location=source_lines.text(step.place.user),
            value=step.value,
            reason=reason,
            chain=(link,),
        )
        return Taint(next(self._order), incident, values.bad_rows(step.output, self._batch_size))

    def _passed_on(self, cause: Taint, link: Link, output: Any) -> Taint:
        assert cause.incident is not None
        chain, rows = cause.incident.chain, cause.rows
        last = chain[-1] if chain else None
        is_new = last is None or (last.module, last.value, last.backward) != (link.module, link.value, link.backward)
        if is_new or rows is None:
            # A later tensor wins a tie: the nearer the output, the likelier its first axis is the batch's.
            now = values.bad_rows(output, self._batch_size)
            rows = now if now and (rows is None or len(now) <= len(rows)) else rows
        if is_new:
            chain = (*chain[: MOST_LINKS - 1], link)
        return Taint(cause.order, replace(cause.incident, chain=chain), rows)


class _Step(NamedTuple):
    """One operation that has given a non-finite value."""

    name: str
    place: Place
    args: Any
    inputs: list[Any]
    output: Any
    value: str
    has_infinite_scalar: bool


def _written(operator: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    for at, argument in enumerate(operator._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = args[at] if at < len(args) else kwargs.get(argument.name)
            yield from (each for each in tree_leaves(given) if isinstance(each, torch.Tensor))


def _is_infinite(scalar: Any) -> bool:
    return isinstance(scalar, float) and isinf(scalar)


def _is_meant(tensor: Any, incident: Incident) -> bool:
    """Of an input's infinities. Masked scores come to a loss function as -inf too."""
    return values.is_mask(tensor) or (not incident.certain and values.extremes(tensor)[1] < inf)


def _is_more_than_a_mask(step: _Step, causes: list[tuple[Any, Taint]]) -> bool:
    if step.name in _LOSSES and step.output.numel() == 1:
        return True
    only_negative = all(values.extremes(tensor)[1] < inf for tensor, _ in causes)
    return step.name in _SUMS and bool(causes) and only_negative and values.extremes(step.output)[1] == inf
