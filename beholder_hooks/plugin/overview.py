"""Everything that the page shows around the pictures."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from beholder_hooks.core.data import controls, sampling
from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import SOURCES, source_of
from beholder_hooks.core.files.folder import Folder
from beholder_hooks.core.files.formats import StoreError
from beholder_hooks.core.render import images
from beholder_hooks.core.store import config
from beholder_hooks.core.store.health_files import Pill
from beholder_hooks.core.store.paths import take_names
from beholder_hooks.core.store.take import Take
from beholder_hooks.plugin import health
from beholder_hooks.plugin.frame_cache import FrameCache
from beholder_hooks.plugin.liveness import Liveness
from beholder_hooks.plugin.recordings import Recordings
from beholder_hooks.plugin.runs import Runs
from beholder_hooks.plugin.timelines import Timelines

Item = TypeVar("Item")
_LOOK = ("source", "colormap", "scaling")


class Overview:
    def __init__(self, runs: Runs, timelines: Timelines, frames: FrameCache) -> None:
        self._runs = runs
        self._timelines = timelines
        self._frames = frames
        self._recordings = Recordings()
        self._liveness = Liveness()
        self._last_controls: dict[str, Controls] = {}

    def describe(self, run: str, take_name: str, step: int | None, look: Mapping[str, Any]) -> dict[str, Any]:
        """Of the given run and take if they exist, else of the first run and its newest take.

        `look` holds the settings in which this tab differs from the shared controls.
        """
        runs = self._runs.names()
        if not runs:
            return {"runs": []} | ({"problems": self._runs.problems} if self._runs.problems else {})
        run = run if run in runs else self._runs.default
        store = self._runs.store(run)
        takes = take_names(store)
        if not takes:
            return {"runs": []}
        take = self._timelines.open(store, take_name if take_name in takes else takes[-1])
        shared, problems = self._controls(store)
        problems += [*self._runs.problems, *filter(None, [take.past.damaged, take.past.deleted])]
        settings = replace(shared, **controls.parse({key: look[key] for key in _LOOK if key in look})[0])
        described: dict[str, Any] = {
            "runs": runs,
            "run": run,
            "takes": takes,
            "take": take.name,
            "controls": asdict(settings),
            "unwritable": store.why_unwritable(),
            "palettes": _palettes(settings),
        }
        try:
            described |= self._take(take, step, settings, problems) | {"recordings": self._recordings.listing(store)}
            described["shared"] = asdict(shared) | {"source": shared.source_among(described["sources"])}
        except StoreError as error:
            problems.append(str(error))
        return described | {"problems": problems}

    def _controls(self, store: Folder) -> tuple[Controls, list[str]]:
        try:
            self._last_controls[str(store)], problems = config.load(store)
        except StoreError as error:
            problems = [str(error)]  # like the trainer, keep the last settings that could be read
        return self._last_controls.get(str(store), Controls()), [f"config.json: {problem}" for problem in problems]

    def _take(self, take: Take, step: int | None, settings: Controls, problems: list[str]) -> dict[str, Any]:
        status, steps = take.status(), take.steps()
        problems += [f"The trainer {error}" for error in status.errors if config.PATH not in error]
        sections = self._frames.newest(take, steps, status.sources)
        offered = {source_of(section.name) for section in sections}
        source = settings.source_among(offered)
        pills = _or_report(lambda: health.latest(take, step), dict[str, Pill](), problems)
        if step is not None:
            sections = [
                each for each in self._frames.keyframe(take, step) if source_of(each.name) == source
            ] or sections
        return {
            "state": self._liveness.state(str(take.folder), status, time.monotonic(), take.folder.intervals.silence),
            "step": max([status.step, *steps[-1:]]),
            "slowed": status.slowed,
            "mostFps": min(take.folder.intervals.fps, 60),
            "steps": steps,
            "remarks": status.remarks,
            "findings": [asdict(finding) for finding in _or_report(take.findings, list[Finding](), problems)],
            "health": {name: health.describe(pill) for name, pill in pills.items() if source_of(name) == source},
            "sources": [each for each in SOURCES if each in offered],
            "source": source,
            "sections": [_entry(section) for section in sections if source_of(section.name) == source],
        }


def _or_report(read: Callable[[], Item], otherwise: Item, problems: list[str]) -> Item:
    """One damaged file must not hide the pictures."""
    try:
        return read()
    except StoreError as error:
        problems.append(str(error))
        return otherwise


def _palettes(settings: Controls) -> dict[str, str]:
    return {name: images.palette(name).tobytes().hex() for name in (settings.colormap, images.DIVERGING)}


def _entry(section: Section) -> dict[str, Any]:
    """Enough for the page to lay out a section before it has the picture."""
    axes = section.axes
    overview = [len(r) for r in sampling.choose(section.shape, axes, sampling.limit_for(section.name, None))]
    is_image = axes.kind == "image"
    return {
        "name": section.name,
        "shape": section.shape,
        "dtype": section.dtype,
        "rows": axes.rows,
        "columns": axes.columns,
        "image": is_image,
        "overview": overview[:2] if is_image else axes.grid_shape(overview),
        "chunk": (1, 1) if is_image else axes.chunk_shape(overview),
    }
