"""A keyframe as the tab uses it: a list of all its tensors, and the values of the few that are on screen."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from beholder_hooks.core.data import sampling
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import source_of
from beholder_hooks.core.store.frame_files import StoredFrame


class SourceSections(Mapping[str, Section]):
    """One source's sections, by name. Each is unpacked when it is first asked for."""

    def __init__(self, frame: StoredFrame, places: dict[str, int]) -> None:
        self._frame, self._places = frame, places

    def __getitem__(self, name: str) -> Section:
        return self._frame.section(self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    @cached_property
    def layout(self) -> str:
        """An id of `entries`, which most keyframes of a run share."""
        return hashlib.blake2b(ascii([list(self), self._forms]).encode(), digest_size=8).hexdigest()

    def entries(self) -> list[dict[str, Any]]:
        """Enough for the page to lay out each section before it has the picture."""
        described = {form: _entry(self[name]) for form, name in dict(zip(self._forms, self, strict=True)).items()}
        return [{"name": name, **described[form]} for name, form in zip(self, self._forms, strict=True)]

    @cached_property
    def _forms(self) -> list[str]:
        return [self._frame.form(place) for place in self._places.values()]


def by_source(frame: StoredFrame) -> dict[str, SourceSections]:
    places: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for place, name in enumerate(frame.names):
        places[source_of(name)][name] = place
    return {source: SourceSections(frame, each) for source, each in places.items()}


def _entry(section: Section) -> dict[str, Any]:
    axes = section.axes
    overview = [len(r) for r in sampling.choose(section.shape, axes, sampling.limit_for(section.name, None))]
    is_image = axes.kind == "image"
    return {
        "shape": section.shape,
        "dtype": section.dtype,
        "rows": axes.rows,
        "columns": axes.columns,
        "image": is_image,
        "overview": overview[:2] if is_image else axes.grid_shape(overview),
        "chunk": (1, 1) if is_image else axes.chunk_shape(overview),
    }
