"""The tensors on offer at this step, by source and name."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from beholder_hooks.core import subjects
from beholder_hooks.core.options import Options
from beholder_hooks.core.subjects import Subject, Tensor

Given = tuple[Any, Any, Any]  # update()'s session, arrays and frame
NOTHING: Given = (None, None, None)


class Catalog:
    """Listing a model costs time in proportion to its size, so the list is kept until `refresh()`."""

    def __init__(self, subject: Subject, options: Options) -> None:
        self.subject = subject
        self.given = NOTHING
        self._options = options
        self._listed: dict[str, dict[str, Tensor]] = {}
        self._session: Any = None
        self._in_session: Subject | None = None

    def refresh(self) -> None:
        self._listed.clear()

    def forget_probe(self) -> None:
        """A probe's tensors hold its arrays, which are of one step only."""
        if self.subject.probed:
            self._listed.pop("gradients", None)
            self._listed.pop("activations", None)
            self.subject.disarm()

    def tensors(self, source: str) -> dict[str, Tensor]:
        session, arrays, frame = self.given
        if source == "arrays":
            return self.select(source, subjects.array_tensors(arrays))
        if source == "frame":
            return {} if frame is None else self.select(source, [subjects.frame_tensor(frame)])
        if session is not self._session:
            self._session, self._in_session = session, None
            self.refresh()
        if not self._listed.get(source):
            found = self.subject.tensors(source)
            if source == "weights" and session is not None:
                self._in_session = self._in_session or subjects.session_subject(session)
                found = chain(found, self._in_session.tensors(source))
            self._listed[source] = self.select(source, found)
        return self._listed[source]

    def select(self, source: str, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
        return {t.name: t for t in subjects.named(source, tensors) if self._options.includes(t.name)}
