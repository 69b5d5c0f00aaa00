"""Answers a tab's request for the sections on its screen, waiting briefly for a new frame."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from beholder_hooks.core.data import controls
from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.demand import View
from beholder_hooks.core.data.sampling import IMAGE
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import FRAME, source_of
from beholder_hooks.core.render import images
from beholder_hooks.core.store.paths import LIVE
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin.fields import Fields
from beholder_hooks.plugin.frame_cache import FrameCache, Keyframe
from beholder_hooks.plugin.pictures import Pictures
from beholder_hooks.plugin.viewers import views_of

_WAIT, _GLANCE = 0.4, 0.008  # seconds


class Screen:
    def __init__(self, frames: FrameCache, pictures: Pictures) -> None:
        self._frames = frames
        self._pictures = pictures

    def show(self, take: Take, request: Fields) -> dict[str, Any]:
        """A picture that the tab says it has comes back as its id alone."""
        views, look = views_of(request), replace(Controls(), **controls.parse(request.settings("look"))[0])
        step, have = request.optional_integer("step"), set(request.list_of("have", str, []))
        seen = request.text("live", "")
        if step is None:
            deadline = time.monotonic() + _WAIT
            while repr(take.folder.stamp(LIVE)) == seen and time.monotonic() < deadline:
                time.sleep(_GLANCE)
        stamp = repr(take.folder.stamp(LIVE))
        sources = {source_of(view.name) for view in views}
        stored = self._frames.newest(take, take.steps(), sources) if step is None else self._frames.keyframe(take, step)
        live = self._live(take, look) if step is None else []
        shown = list(self._choose(views, stored, live))
        joint = _joint_extent(shown, stored) if look.scaling == "all" else {}
        pictures = []
        for section in shown:
            scale = images.scale_of(section, joint.get(section.mode))
            picture = self._pictures.describe(section, images.colormap_of(section, look), scale)
            pictures.append({"id": picture["id"], "name": section.name} if picture["id"] in have else picture)
        return {"live": stamp, "pictures": pictures}

    def _live(self, take: Take, look: Controls) -> list[Section]:
        return [each for each in self._frames.live(take) if each.mode == look.mode or each.name == FRAME]

    def _choose(self, views: Sequence[View], stored: Keyframe, live: list[Section]) -> Iterator[Section]:
        exact = {(section.name, section.region): section for section in live}
        for view in views:
            of_source = stored.get(source_of(view.name))
            section, keyframe = exact.get(view), of_source.get(view.name) if of_source else None
            # Only the trainer can make a variance or a true close-up, so these stay even when a keyframe is newer.
            if section and (not keyframe or keyframe.step <= section.step or section.mode != "current" or view.region):
                yield section if section.sample.size <= IMAGE.values else self._frames.narrowed(section, view.region)
            elif keyframe:
                yield self._frames.narrowed(keyframe, view.region)


def _joint_extent(shown: list[Section], stored: Keyframe) -> dict[str, images.Extent | None]:
    """For each mode on screen. Sections off screen count too, or the colours would change with scrolling."""
    names = {section.name for section in shown}
    sources = set(map(source_of, names))
    others = [each for source in sources & stored.keys() for name, each in stored[source].items() if name not in names]
    modes = {section.mode for section in shown}
    return {mode: images.joint_extent(each for each in (*shown, *others) if each.mode == mode) for mode in modes}
