"""Frames that were read lately, so that ten tabs cost one read."""

import weakref
from collections.abc import Collection

from beholder_hooks.core.data.sampling import Region, limit_for
from beholder_hooks.core.data.section import Section, narrow
from beholder_hooks.core.data.sources import source_of
from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.store.take import Take

_LOOK_BACK = 20
_MOST_REGIONS = 10


class FrameCache:
    def __init__(self) -> None:
        self._read: Cache[tuple[object, list[Section]]] = Cache(128_000_000)
        self._narrowed: weakref.WeakKeyDictionary[Section, Cache[Section]] = weakref.WeakKeyDictionary()

    def sections(self, take: Take, path: str) -> list[Section]:
        """The same objects for as long as the file is unchanged. Empty if there is no such file."""
        key, stamp = (str(take.folder), path), take.folder.stamp(path)
        if stamp is None:
            return []
        known = self._read.get(key)
        if known is None or known[0] != stamp:
            try:
                known = self._read.put(key, (stamp, take.sections(path)[1]), 2 * stamp.size)
            except FileNotFoundError:
                return []
        return known[1]

    def keyframe(self, take: Take, step: int) -> list[Section]:
        return self.sections(take.holder(step), f"frames/{step}.npz")

    def narrowed(self, section: Section, region: Region | None) -> Section:
        """A stored section as a tab asks for it. The same object again, so that its picture keeps its id."""
        known = self._narrowed.setdefault(section, Cache(_MOST_REGIONS))
        return known.get(region) or known.put(region, narrow(section, limit_for(section.name, region), region))

    def newest(self, take: Take, steps: list[int], sources: Collection[str]) -> list[Section]:
        """The last keyframe, with any of `sources` that it lacks from an earlier one: close() sees no activations."""
        found: list[Section] = []
        for step in reversed(steps[-_LOOK_BACK:]):
            have = {source_of(section.name) for section in found}
            if found and have.issuperset(sources):
                break
            found += [section for section in self.keyframe(take, step) if source_of(section.name) not in have]
        return found
