"""The tensors on offer at this step, by source and name."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, FRAME, GRADIENTS, WEIGHTS
from beholder_hooks.core.measure.adapters import ModelAdapter, adapter_for_session
from beholder_hooks.core.measure.tensors import Tensor, array_tensors, frame_tensor, named

Given = tuple[Any, Any, Any]  # update()'s session, arrays and frame
NOTHING: Given = (None, None, None)


class Catalog:
    """Listing a model costs time in proportion to its size, so the list is kept until `refresh()`."""

    def __init__(self, adapter: ModelAdapter, options: Options) -> None:
        self.adapter = adapter
        self.given = NOTHING
        self._options = options
        self._listed: dict[str, dict[str, Tensor]] = {}
        self._session: Any = None
        self._in_session: ModelAdapter | None = None

    def refresh(self) -> None:
        self._listed.clear()

    def forget_probe(self) -> None:
        """A probe's tensors hold its arrays, which are of one step only."""
        if self.adapter.probed:
            self._listed.pop(GRADIENTS, None)
            self._listed.pop(ACTIVATIONS, None)
            self.adapter.disarm()

    def tensors(self, source: str) -> dict[str, Tensor]:
        session, arrays, frame = self.given
        if source == ARRAYS:
            return self.select(source, array_tensors(arrays))
        if source == FRAME:
            return {} if frame is None else self.select(source, [frame_tensor(frame)])
        if session is not self._session:
            self._session, self._in_session = session, None
            self.refresh()
        if not self._listed.get(source):
            found = self.adapter.tensors(source)
            if source == WEIGHTS and session is not None:
                self._in_session = self._in_session or adapter_for_session(session)
                found = chain(found, self._in_session.tensors(source))
            self._listed[source] = self.select(source, found)
        return self._listed[source]

    def select(self, source: str, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        return {t.name: t for t in named(source, tensors) if self._options.includes(t.name)}
