"""Pictures of how values move: their variance over consecutive steps, their last change, or that since a keyframe."""

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.section import Section, overlap, relative_size, rms_of, with_details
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

    @property
    def can_compare(self) -> bool:
        return self._added > 1

    def clear(self) -> None:
        self._samples, self._added = {}, 0

    def recount(self) -> None:
        """Other sections are on screen now: those that stay keep their samples while the new ones fill."""
        self._added = 0

    def add(self, sections: Mapping[Hashable, Section]) -> dict[Hashable, Window]:
        """A section that skips a step starts afresh."""
        earlier, self._samples = self._samples, {}
        for key, section in sections.items():
            samples = earlier.get(key)
            if samples is None:
                samples = deque(maxlen=1 if section.name == FRAME else self.length)
            samples.append(section)
            self._samples[key] = samples
        self._added += 1
        return {key: tuple(samples) for key, samples in self._samples.items()}


def reduce(window: Window, controls: Controls) -> Section:
    last = window[-1]
    if controls.mode == "current" or last.name == FRAME:
        return last
    if len(window) == 1:  # a picture of zeros would say that nothing moves
        return _noted(last, f"no {controls.mode} yet (1 of {window_length(controls)} steps so far)")
    if not (parts := overlap(window)):
        return _noted(last, f"no {controls.mode}: its shape varies, and the steps have no index in common")
    samples = [section.sample for section in parts]
    with np.errstate(all="ignore"):
        values = _variance(samples) if controls.mode == "variance" else _change(samples)
    result = replace(parts[-1], sample=np.asarray(values), mode=controls.mode)
    return _noted(result, _label(window, controls), *_shape_note(window))


def change_since(section: Section, earlier: Section | None) -> Section:
    """Of two keyframes. Where there is none to be had, the section's own values with the reason."""
    if section.name == FRAME:
        return section
    if earlier is None or not (parts := overlap([earlier, section])):
        return _noted(section, "current values: the keyframe to compare with does not have them")
    if earlier.step == section.step:
        return _noted(section, "current values: this is the keyframe to compare with")
    with np.errstate(all="ignore"):
        values = np.asarray(_change([part.sample for part in parts]))
    size = relative_size(rms_of(values), parts[0]) if values.any() else None
    how = ": none" if size is None else size and f": {'about ' * bool(parts[1].sampled)}{size} of the RMS then"
    label = f"change from step {earlier.step:,} to {section.step:,}{how}"
    return _noted(
        replace(with_details(parts[1], ()), sample=values, mode="change"), label, *_shape_note((earlier, section))
    )


def _noted(section: Section, *notes: str) -> Section:
    return replace(section, notes=(*notes, *section.notes))


def _shape_note(window: Window) -> list[str]:
    varies = any(section.shape != window[-1].shape for section in window)
    return ["its shape varies, so only the indices that every step has"] * varies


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
        return f"change from step {first:,} to {last:,}" if first < last else f"change within step {last:,}"
    label = f"variance over steps {first:,} to {last:,}" if first < last else f"variance within step {last:,}"
    if len(window) < wanted:
        return f"{label} ({len(window)} of {wanted} so far)"
    return label if last - first + 1 == wanted else f"{label} ({wanted} updates)"
