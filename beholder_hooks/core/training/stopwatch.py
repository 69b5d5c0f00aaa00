"""What one capture costs training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    """It stands still while we wait for a device, because the work in that queue is the user's."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.live = self.keyframe = 0.0  # the parts of the total that served only these
        self.total = 0.0
        self._now, self._opened_at = now, now()
        self._waited = 0.0
        self._running = False

    def read(self) -> float:
        return self._now() - self._waited

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._running:
            yield
            return
        self._running, started = True, self.read()
        try:
            yield
        finally:
            self._running = False
            self.total += self.read() - started

    def wait(self, for_device: Callable[[], object]) -> None:
        started = self._now()
        for_device()
        self._waited += self._now() - started

    def stall(self) -> float:
        """A wait empties the device's queue, and the device then idles for as long as the host takes to refill it."""
        return min(self._waited, max(self.read() - self._opened_at - self.total, 0.0))
