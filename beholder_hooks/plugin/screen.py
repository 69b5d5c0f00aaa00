"""Answers a tab's request for the sections on its screen, waiting briefly for a new frame."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from beholder_hooks.core.data import controls
from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.scene import LOOK_AHEAD
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import source_of
from beholder_hooks.core.files.cache import Cache
from beholder_hooks.core.render import images
from beholder_hooks.core.store.paths import LIVE
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin import checkpoint_runs
from beholder_hooks.plugin.fields import Fields
from beholder_hooks.plugin.frame_cache import FrameCache, Keyframe
from beholder_hooks.plugin.pictures import Pictures
from beholder_hooks.plugin.stock import Stock
from beholder_hooks.plugin.viewers import views_of

_WAIT, _GLANCE = 0.4, 0.008  # seconds


class Screen:
    def __init__(self, frames: FrameCache, pictures: Pictures) -> None:
        self._frames = frames
        self._pictures = pictures
        self._uncropped: Cache[Section] = Cache(32_000_000)

    def show(self, take: Take, request: Fields) -> dict[str, Any]:
        """A picture that the tab says it has comes back as its id alone."""
        views, look = views_of(request), replace(Controls(), **controls.parse(request.settings("look"))[0])
        step, since = request.optional_integer("step"), request.optional_integer("since")
        have, seen = set(request.list_of("have", str, [])), request.text("live", "")
        if (rows := request.optional_integer("rows")) is not None and rows < 1:
            raise request.refusal("rows", "1 or more")
        if step is None:
            deadline = time.monotonic() + _WAIT
            while repr(take.folder.stamp(LIVE)) == seen and time.monotonic() < deadline:
                time.sleep(_GLANCE)
        stamp, steps = repr(take.folder.stamp(LIVE)), take.steps()
        names, sources = {view.name for view in views}, {source_of(view.name) for view in views}
        stored = self._frames.newest(take, steps, sources, step)
        stored = checkpoint_runs.in_detail(take.folder, stored, views, look.mode if since is None else "current")
        live = self._live(take, names, look.mode) if step is None and since is None else []
        stock = Stock(self._frames, stored, live, rows)
        if since is None:
            shown = list(filter(None, map(stock.section, views)))
        else:
            earlier = self._frames.first_with(take, [each for each in steps if each >= since][:LOOK_AHEAD], sources)
            earlier = checkpoint_runs.in_detail(take.folder, earlier, views)
            shown = list(filter(None, (stock.change(view, Stock(self._frames, earlier, [], rows)) for view in views)))
        joint = _joint_extent(shown, stored, look.range) if look.scaling == "all" else {}
        pictures = []
        for section in shown:
            scale = images.scale_of(section, joint.get(section.mode), look.range)
            picture = self._pictures.describe(section, images.colormap_of(section, look), scale)
            pictures.append({"id": picture["id"], "name": section.name} if picture["id"] in have else picture)
        return {"live": stamp, "pictures": pictures}

    def _live(self, take: Take, names: Iterable[str], mode: str) -> list[Section]:
        """With each tensor's last picture from before it was zoomed into: a paused run has no other to go back to."""
        live, folder = self._frames.live(take), str(take.folder)
        for section in (each for each in live if each.region is None):
            self._uncropped.put((folder, section.name), section, section.sample.nbytes + 2000)
        earlier = filter(None, (self._uncropped.get((folder, name)) for name in names))
        return [each for each in dict.fromkeys([*live, *earlier]) if each.mode in (mode, "current")]


def _joint_extent(shown: list[Section], stored: Keyframe, fit: str) -> dict[str, images.Extent | None]:
    """For each mode on screen. Sections off screen count too, or the colours would change with scrolling."""
    names = {section.name for section in shown}
    sources = set(map(source_of, names))
    others = [each for source in sources & stored.keys() for name, each in stored[source].items() if name not in names]
    modes = {section.mode for section in shown}
    return {mode: images.joint_extent((each for each in (*shown, *others) if each.mode == mode), fit) for mode in modes}
