"""A clock for Beholder that stands still while it is switched off, so that its budget earns nothing then."""

import time

BLOCK_SECONDS = 0.08


class StoppedClock:
    def __init__(self) -> None:
        self._lost = 0.0
        self._stopped: float | None = None

    def install(self) -> None:
        from beholder_hooks.core.training import clock
        from beholder_hooks.core.training.worker import Worker

        clock.DEFAULT, idle = clock.Clock(now=self.now), Worker._idle_seconds
        # The worker's sleep must last by this clock too, which stands half of the time.
        Worker._idle_seconds = lambda worker: 2 * idle(worker)

    def now(self) -> float:
        return (self._stopped or time.monotonic()) - self._lost

    def run(self, running: bool) -> None:
        now = time.monotonic()
        self._lost += now - (self._stopped or now)
        self._stopped = None if running else now
