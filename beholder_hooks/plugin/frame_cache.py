"""Frames that were read lately, so that ten tabs cost one read."""

import weakref
from collections.abc import Collection
from contextlib import suppress

from beholder_hooks.core.data.sampling import Region, limit_for
from beholder_hooks.core.data.section import Section, narrow
from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.files.folder import Stamp
from beholder_hooks.core.store.paths import LIVE
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin.keyframe import SourceSections, by_source

Keyframe = dict[str, SourceSections]
_LOOK_BACK = 20
_MOST_REGIONS = 10
_SECTION_BYTES = 2000  # of the Python objects that describe one


class FrameCache:
    """It returns the same objects for as long as a file is unchanged, and nothing if there is no such file."""

    def __init__(self) -> None:
        self._live: Cache[tuple[Stamp, list[Section]]] = Cache(64_000_000)
        self._keyframes: Cache[Keyframe] = Cache(128_000_000)
        self._singles: Cache[list[Section]] = Cache(64_000_000)
        self._narrowed: weakref.WeakKeyDictionary[Section, Cache[Section]] = weakref.WeakKeyDictionary()

    def live(self, take: Take) -> list[Section]:
        if stamp := take.folder.stamp(LIVE):
            if (known := self._live.get(str(take.folder))) and known[0] == stamp:
                return known[1]
            with suppress(FileNotFoundError):
                return self._live.put(str(take.folder), (stamp, take.sections(LIVE)[1]), 2 * stamp.size)[1]
        return []

    def keyframe(self, take: Take, step: int) -> Keyframe:
        holder, path = take.holder(step), f"frames/{step}.npz"
        if stamp := holder.folder.stamp(path):
            if (known := self._keyframes.get(key := (str(holder.folder), step, stamp))) is not None:
                return known
            with suppress(FileNotFoundError):
                frame = holder.stored_frame(path)
                return self._keyframes.put(key, by_source(frame), 2 * stamp.size + _SECTION_BYTES * len(frame.names))
        return {}

    def named(self, take: Take, step: int, name: str) -> list[Section]:
        """One tensor of a keyframe. The rest is not kept, or a histogram's many steps would crowd out the screen's."""
        holder, path = take.holder(step), f"frames/{step}.npz"
        if stamp := holder.folder.stamp(path):
            if (known := self._singles.get(key := (str(holder.folder), step, stamp, name))) is not None:
                return known
            with suppress(FileNotFoundError):
                frame = holder.stored_frame(path)
                found = [frame.section(place) for place, each in enumerate(frame.names) if each == name]
                return self._singles.put(key, found, _SECTION_BYTES + sum(each.sample.nbytes for each in found))
        return []

    def narrowed(self, section: Section, region: Region | None) -> Section:
        """A stored section as a tab asks for it. The same object again, so that its picture keeps its id."""
        known = self._narrowed.setdefault(section, Cache(_MOST_REGIONS))
        return known.get(region) or known.put(region, narrow(section, limit_for(section.name, region), region))

    def newest(self, take: Take, steps: list[int], sources: Collection[str]) -> Keyframe:
        """The last keyframe, with any of `sources` that it lacks from an earlier one: close() sees no activations."""
        found: Keyframe = {}
        for step in reversed(steps[-_LOOK_BACK:]):
            if found and found.keys() >= set(sources):
                break
            found = self.keyframe(take, step) | found
        return found
