"""What the controls and the open tabs ask of the trainer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.sampling import Region
from beholder_hooks.core.data.sources import source_of


class View(NamedTuple):
    """A section on someone's screen: a close-up of `region`, or else the overview."""

    name: str
    region: Region | None = None


@dataclass(frozen=True)
class Demand:
    controls: Controls = Controls()  # noqa: RUF009 (frozen)
    views: tuple[View, ...] = ()
    recorded: str | None = None  # the source being recorded

    @cached_property
    def watched(self) -> bool:
        return self.controls.fps > 0 and bool(self.views or self.recorded)

    @cached_property
    def sources(self) -> frozenset[str]:
        return frozenset(filter(None, (self.recorded, *(source_of(view.name) for view in self.views))))
