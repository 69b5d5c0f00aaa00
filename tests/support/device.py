"""A test device: torch's CPU tensors with a GPU's timing.

Work is queued, reading a value waits for the queue, and an event completes when the work before it has. A copy that
does not block holds garbage until then. Waiting moves the clock on instead of sleeping, so long steps cost nothing.
"""

import time
from collections import deque

import torch

from beholder_hooks.core.training import clock

GARBAGE = -12345.0


class Device:
    def __init__(self, monkeypatch, depth=2):
        """The host can be `depth` pieces of work ahead, as a driver's launch queue allows."""
        self.busy = self.waits = 0
        self._skipped, self._free_at, self._depth = 0.0, 0.0, depth
        self._ends, self._copies = deque(), deque()
        monkeypatch.setattr(clock, "DEFAULT", clock.Clock(now=self.now))
        monkeypatch.setattr(torch.cpu, "Event", lambda: _Event(self))
        monkeypatch.setattr(torch.Tensor, "is_cpu", property(_on_host), raising=False)
        monkeypatch.setattr(torch.Tensor, "to", self._to(torch.Tensor.to), raising=False)
        for name in ("item", "tolist", "__float__"):
            monkeypatch.setattr(torch.Tensor, name, self._waiting(getattr(torch.Tensor, name)), raising=False)

    def now(self):
        return time.process_time() + self._skipped  # which other processes do not disturb

    def queue(self, seconds, launch=0.0):
        """The host spends `launch` on queueing work that takes the device `seconds`."""
        if len(self._ends) >= self._depth:
            self.wait_until(self._ends.popleft())
        self._free_at = max(self._free_at, self.now()) + seconds
        self._ends.append(self._free_at)
        self.busy += seconds
        self._skipped += launch

    def load(self, seconds):
        """The host is busy with something else."""
        self._skipped += seconds

    def synchronize(self):
        self.waits += self._free_at > self.now()
        self.wait_until(self._free_at)

    def wait_until(self, moment):
        self._skipped += max(moment - self.now(), 0)
        self.deliver(moment)

    def deliver(self, moment):
        while self._copies and self._copies[0][0] <= moment:
            _, host, values = self._copies.popleft()
            host.copy_(values)

    def _waiting(self, read):
        def method(tensor):
            if not _on_host(tensor):
                self.synchronize()
            return read(tensor)

        return method

    def _to(self, to):
        def method(tensor, *arguments, non_blocking=False, **keywords):
            result = to(tensor, *arguments, **keywords)
            if arguments[:1] == ("cpu",) and not _on_host(tensor):
                if non_blocking:
                    values, result = result.clone(), torch.full_like(result, GARBAGE)
                    self._copies.append((self._free_at, result, values))
                else:
                    self.synchronize()
                    result = result.clone()
                result.on_host = True
            return result

        return method


def _on_host(tensor):
    return getattr(tensor, "on_host", False)


class _Event:
    def __init__(self, device):
        self._device, self._at = device, 0.0

    def record(self, stream=None):
        self._at = self._device._free_at

    def query(self):
        now = self._device.now()
        self._device.deliver(now)
        return now >= self._at

    def synchronize(self):
        self._device.waits += self._at > self._device.now()
        self._device.wait_until(self._at)
