"""Where an engine sends what it has captured."""

from collections.abc import Sequence
from typing import Protocol

from beholder_hooks.core.data.finding import Finding
from beholder_hooks.core.data.trace import Row
from beholder_hooks.core.measure.backends import Transfer
from beholder_hooks.core.training.messages import Channel, Close, Message, Reply


class Sink(Protocol):
    """A `WorkerLink` on rank 0, and a `RankReporter` on the others."""

    @property
    def channel(self) -> Channel | None:
        """To a worker, for steps that cannot afford these calls."""

    @property
    def awaits_transfers(self) -> bool:
        """Whether a message is held back, until an `exchange` finds that its copies have arrived."""

    def send(self, message: Message, transfers: Sequence[Transfer] = ()) -> bool:
        """False if it is dropped. `transfers` are the copies from a device that must arrive before it is read."""

    def exchange(self, take: int, step: int) -> Sequence[Reply]:
        """At every step: tells how far training has come, and collects the answers."""

    def trace(self, take: int, row: Row) -> None:
        """Adds a step to the trace."""

    def speaks_of(self, finding: Finding) -> bool:
        """Whether this process is the one to tell the user of a new finding."""

    def close(self, message: Close) -> Sequence[Reply]:
        """Waits, for a bounded time, until all is stored."""
