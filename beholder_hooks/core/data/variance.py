"""Pictures of how values move over consecutive training steps: their variance, or their last change."""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.section import Section
from beholder_hooks.core.data.sources import FRAME

MOST_VALUES = 8_000_000  # in all windows together: 32 MB of float32, 64 MB of float64

Window = tuple[Section, ...]


def window_length(controls: Controls) -> int:
    return {"variance": controls.window, "change": 2}.get(controls.mode, 1)


class Windows:
    """The last `length` samples of each section on screen. The training thread fills them; the worker reduces them."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._samples: dict[Hashable, deque[Section]] = {}
        self._added = 0

    @property
    def filling(self) -> bool:
        return self._added > 0

    @property
    def full(self) -> bool:
        return self._added >= self.length

    def clear(self) -> None:
        self._samples, self._added = {}, 0

    def recount(self) -> None:
        """Other sections are on screen now: those that stay keep their samples while the new ones fill."""
        self._added = 0

    def add(self, sections: Mapping[Hashable, Section]) -> dict[Hashable, Window]:
        """A section that skips a step, or changes its shape, starts afresh."""
        earlier, self._samples = self._samples, {}
        for key, section in sections.items():
            samples = earlier.get(key)
            if samples is None or (samples[-1].shape, samples[-1].ranges) != (section.shape, section.ranges):
                samples = deque(maxlen=1 if section.name == FRAME else self.length)
            samples.append(section)
            self._samples[key] = samples
        self._added += 1
        return {key: tuple(samples) for key, samples in self._samples.items()}


def reduce(window: Window, controls: Controls) -> Section:
    last = window[-1]
    if controls.mode == "current" or last.name == FRAME:
        return last
    samples = [section.sample for section in window]
    with np.errstate(all="ignore"):
        values = _variance(samples) if controls.mode == "variance" else _change(samples)
    return replace(last, sample=np.asarray(values), mode=controls.mode, notes=(_label(window, controls), *last.notes))


def _variance(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Population variance in two passes: one pass would lose a small update next to a large weight."""
    mean, squares, deviation = (np.zeros(samples[0].shape) for _ in range(3))
    for sample in samples:
        mean += sample
    mean /= len(samples)
    for sample in samples:
        np.subtract(sample, mean, out=deviation)
        deviation *= deviation
        squares += deviation
    return squares / len(samples)


def _change(samples: Sequence[np.ndarray]) -> np.ndarray:
    return np.subtract(samples[-1], samples[0], dtype=np.float32 if samples[0].dtype == np.float32 else np.float64)


def _label(window: Window, controls: Controls) -> str:
    first, last, wanted = window[0].step, window[-1].step, window_length(controls)
    if controls.mode == "change":
        return f"change from step {first:,} to {last:,}" if len(window) > 1 else "no change yet: waiting for a step"
    label = f"variance over steps {first:,} to {last:,}"
    if len(window) < wanted:
        return f"{label} ({len(window)} of {wanted} so far)"
    return label if last - first + 1 == wanted else f"{label} ({wanted} updates)"
