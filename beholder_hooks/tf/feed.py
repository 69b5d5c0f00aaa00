"""Holds on to the batches that pass through Python on their way into `model.train_function`.

It only listens. Keras's own function gets the same batches from the same iterator, so nothing is traced again.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

_MOST_HELD = 8  # executions of one step: they may be on the device


class Feed:
    """Stands in for the train function of a Keras 3 model."""

    def __init__(self, model: Any) -> None:
        self._model, self._function = model, model.train_function
        self._backend = import_module("keras").backend.backend()
        self._call: Callable[..., Any] = getattr(self, f"_on_{self._backend}", self._function)
        self._held: deque[Any] = deque(maxlen=_MOST_HELD + 1)
        self._before: Any = None
        self._stopped = False
        vars(model)["train_function"] = self  # past the tracking of attributes

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._call(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        # Keras's TensorBoard callback looks for a graph on the train function.
        return getattr(object.__getattribute__(self, "_function"), name)

    @property
    def is_complete(self) -> bool:
        return len(self._held) <= _MOST_HELD

    def batches(self) -> list[Any]:
        """This step's, in order."""
        return [batch for held in list(self._held) for batch in self._opened(held)]

    def batch_before(self) -> Any:
        """The last of the step before, or None."""
        return None if self._before is None else next(reversed(self._opened(self._before)), None)

    def forget(self) -> None:
        if held := self._held:
            self._before = held[-1]
            held.clear()

    def stop(self) -> None:
        self._stopped, self._call, self._before = True, self._function, None
        self._held.clear()
        function = vars(self._model).get("train_function")
        while isinstance(function, Feed) and function._stopped:  # two callbacks may stop in either order
            function = vars(self._model)["train_function"] = function._function

    def _on_torch(self, *arguments: Any, **keywords: Any) -> Any:
        if arguments and type(arguments[0]) is list:
            self._held.append(arguments[0])
        return self._function(*arguments, **keywords)

    def _on_jax(self, *arguments: Any, **keywords: Any) -> Any:
        """Only the state is donated to the step, so the batch outlives it."""
        if len(arguments) == 2 and hasattr(arguments[1], "__next__"):
            return self._function(arguments[0], map(self._hold, arguments[1]), **keywords)
        return self._function(*arguments, **keywords)

    def _on_tensorflow(self, *arguments: Any, **keywords: Any) -> Any:
        """A graph that draws its own batches works on a copy of the iterator, so it never meets our method."""
        iterator: Any = arguments[0] if arguments else None
        if type(iterator).__name__ != "OwnedIterator":
            return self._function(*arguments, **keywords)
        draw = iterator.get_next_as_optional
        vars(iterator)["get_next_as_optional"] = lambda: self._hold(draw())
        try:
            return self._function(*arguments, **keywords)
        finally:
            vars(iterator).pop("get_next_as_optional", None)

    def _hold(self, data: Any) -> Any:
        self._held.append(data)
        return data

    def _opened(self, held: Any) -> list[Any]:
        if self._backend == "tensorflow":
            return [held.get_value()] if held.has_value() else []
        if self._backend == "torch" or type(held).__name__ == "PartialBatchList":
            return list(held)
        return list(_unstacked(held)) if self._model.steps_per_execution > 1 and _stacks() else [held]


def _stacks() -> bool:
    """Whether this Keras stacks the batches of an execution on JAX."""
    return hasattr(sys.modules.get("keras.src.trainers.data_adapters.data_adapter_utils"), "PartialBatchList")


def _unstacked(stacked: Any) -> Iterator[Any]:
    tree = import_module("jax").tree_util
    for at in range(len(tree.tree_leaves(stacked)[0])):
        yield tree.tree_map(lambda leaf, at=at: leaf[at], stacked)
