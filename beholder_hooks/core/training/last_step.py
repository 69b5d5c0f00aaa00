"""What can still be captured of the last step at `close()`, when training may have gone on past its `update()`."""

from contextlib import suppress

from beholder_hooks.core.data.sources import ACTIVATIONS, ARRAYS, FRAME, GRADIENTS, SOURCES, WEIGHTS, source_of
from beholder_hooks.core.measure.norms import ArrayNorms
from beholder_hooks.core.training.canaries import Canaries
from beholder_hooks.core.training.capture import Capture
from beholder_hooks.core.training.catalog import Catalog

_UNCHANGED, _CHANGED = "read at close()", "final weights: read at close(), and changed since the last update()"


def changed_sources(canaries: Canaries, catalog: Catalog, step: int) -> set[str]:
    """Those that are no longer as they were at that step, or may not be."""
    adapter, changed = catalog.adapter, {WEIGHTS, GRADIENTS, ARRAYS}
    for source in tuple(changed):
        with suppress(Exception):
            canaries.collect(wait=True)
            if canaries.unchanged(source, step, catalog.given[1]):
                changed.remove(source)
    handed = catalog.handed
    if GRADIENTS in handed.trees:
        changed.add(GRADIENTS)
        with suppress(Exception):  # they may have been donated, or set to zero in place
            if not handed.is_function(GRADIENTS) and canaries.norm_is(step, ArrayNorms(handed.gradient_arrays())):
                changed.remove(GRADIENTS)
    if WEIGHTS in changed and handed.is_function(ACTIVATIONS):
        changed.add(ACTIVATIONS)
    if adapter.probed:  # it computes them from the weights as they are now
        changed = changed | {GRADIENTS, ACTIVATIONS} if WEIGHTS in changed else changed - {GRADIENTS}
    if changed & {WEIGHTS, ARRAYS}:
        changed.add(FRAME)
    return changed | ({ACTIVATIONS} & adapter.in_step_sources)


def collect(capture: Capture, catalog: Catalog, changed: set[str], weights_only: bool) -> None:
    """The final weights are always pictured. Arrays that have changed are still checked for a NaN."""
    capture.collect(catalog, [source for source in SOURCES if source in (WEIGHTS, ARRAYS) or source not in changed])
    for name, snapshot in capture.snapshots.items():
        source = source_of(name)
        if source != WEIGHTS and (weights_only or source in changed):
            snapshot.keyframe = None
        snapshot.note(_CHANGED if source in changed else _UNCHANGED)
