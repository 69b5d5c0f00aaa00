"""Chooses, from a keyframe and the live frame, the section that best answers what a tab asks for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from beholder_hooks.core.data import lora
from beholder_hooks.core.data.demand import View
from beholder_hooks.core.data.sampling import IMAGE, THUMBNAIL, Limit, Region, limit_for
from beholder_hooks.core.data.section import Section, narrow
from beholder_hooks.core.data.sources import FRAME, source_of
from beholder_hooks.core.data.variance import change_since
from beholder_hooks.plugin.frame_cache import FrameCache, Keyframe


class Stock:
    """`rows` is the most that the tab has room for in a picture that is not zoomed."""

    def __init__(self, frames: FrameCache, stored: Keyframe, live: Iterable[Section], rows: int | None) -> None:
        self._frames, self._stored, self._rows = frames, stored, rows
        self._live: defaultdict[str, dict[Region | None, Section]] = defaultdict(dict)
        for section in live:
            self._live[section.name].setdefault(section.region, section)

    def section(self, view: View) -> Section | None:
        keyframe = self._of_source(view.name).get(view.name)
        if keyframe is None and lora.is_update(view.name):
            return self._update(view)
        section = self._from_live(view, keyframe)
        # A close-up that is all that is wanted, or that the page only has to shift, goes as it is.
        if (
            section
            and section.region
            and _same_size(section.region, view.region)
            and section.sample.size <= IMAGE.values
        ):
            return section
        return self._narrowed(section or keyframe, view)

    def change(self, view: View, earlier: "Stock") -> Section | None:
        """Since the keyframe of `earlier`. Whole samples are subtracted, because those have most indices in common."""
        now, then = (each._of_source(view.name).get(view.name) for each in (self, earlier))
        if is_update := now is None:
            now, then = self.section(view), earlier.section(view)
        change = now and self._frames.made(partial(change_since, now, then))
        return change if is_update else self._narrowed(change, view)

    def _from_live(self, view: View, keyframe: Section | None) -> Section | None:
        """While a run is paused, or between its steps, the picture that was asked for may not exist."""
        held, wanted = self._live[view.name], view.region
        is_close_up = wanted not in (None, THUMBNAIL)
        if is_close_up and wanted in held:  # only the trainer can make one, so it stays even when a keyframe is newer
            return held[wanted]
        nearby = [region for region in held if is_close_up and region and wanted and _serves(region, wanted)]
        for section in (held[region] for region in (wanted, *nearby, None) if region in held):
            if not keyframe or keyframe.step <= section.step or section.mode != "current":
                return section
        return None

    def _update(self, view: View) -> Section | None:
        stored = self._of_source(view.name)
        of_factors = ((name, self._live[name]) for name in lora.factor_names(view.name)[0])
        live = {name: held[view.region] for name, held in of_factors if view.region in held}
        # For a close-up, the keyframe has more of the factors than the live frame.
        choices = [stored] if view.region not in (None, THUMBNAIL) else [live, stored]
        pairs = list(filter(None, (lora.factors(view.name, sections) for sections in choices)))
        if not pairs:
            return None
        (a, b), base = max(pairs, key=lambda pair: pair[0].step), stored.get(lora.base_name(view.name))
        return self._frames.made(partial(lora.merged, view.name, a, b, base, self._limit(view), view.region))

    def _narrowed(self, section: Section | None, view: View) -> Section | None:
        return section and self._frames.made(partial(narrow, section, self._limit(view), view.region))

    def _limit(self, view: View) -> Limit:
        limit = limit_for(*view)
        is_cramped = self._rows and view.region is None and view.name != FRAME
        return replace(limit, rows=min(limit.rows, self._rows or 1)) if is_cramped else limit

    def _of_source(self, name: str) -> Mapping[str, Section]:
        return self._stored.get(source_of(name)) or {}


def _same_size(held: Region, wanted: Region | None) -> bool:
    return wanted is not None and (held.height, held.width) == (wanted.height, wanted.width)


def _serves(held: Region, wanted: Region) -> bool:
    """Whether a close-up that was made for another place or zoom has a good part of what is wanted."""
    rows = min(held.top + held.height, wanted.top + wanted.height) - max(held.top, wanted.top)
    columns = min(held.left + held.width, wanted.left + wanted.width) - max(held.left, wanted.left)
    share = max(rows, 0) * max(columns, 0) / (wanted.height * wanted.width)
    return held != THUMBNAIL and share > (0 if _same_size(held, wanted) else 0.2)
