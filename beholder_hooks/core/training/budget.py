"""The governor: it spaces captures so that they take a fixed share of the time."""

from collections import defaultdict, deque
from collections.abc import Hashable
from enum import Enum, auto
from statistics import median

LIVE_SHARE = 0.033  # on top of the unwatched costs, which stay under `overhead`
HANDOVER_SECONDS = 4e-4  # of a frame, which no timer sees: the worker wakes, and training waits for the GIL
TRANSFER_SECONDS = 2e-4  # likewise, of one copy behind queued work: the device makes it, and a later step collects it
# Shares of `overhead`. The rest is left for start-up, for the cheap canaries, for polling, and for the caches that
# we disturb.
KEYFRAME_SHARE, CENSUS_SHARE, CANARY_SHARE, NORM_SHARE = 0.04, 0.08, 0.08, 0.03
WAIT_SHARE = 0.4  # on an accelerator alone, where most of the host's other costs are hidden behind the device's work
WAIT_PATIENCE = 30.0
_MOST_GROWTH = 3


class Purpose(Enum):
    """Each has an account."""

    LIVE = auto()
    KEYFRAME = auto()
    CENSUS = auto()
    CANARY = auto()
    WAIT = auto()


class Account:
    """Earns `share` of each second, and may save up for `patience` seconds."""

    def __init__(self, share: float, patience: float = 0.0) -> None:
        self._share = share
        self._patience = patience
        self.solvent_at = 0.0

    def spend(self, now: float, cost: float) -> None:
        self.solvent_at = max(self.solvent_at, now - self._patience) + cost / self._share

    def forgive(self) -> None:
        self.solvent_at = 0.0


def accounts(overhead: float) -> dict[Purpose, Account]:
    return {
        Purpose.LIVE: Account(LIVE_SHARE, patience=1.0),
        Purpose.KEYFRAME: Account(KEYFRAME_SHARE * overhead),
        Purpose.CENSUS: Account(CENSUS_SHARE * overhead),
        Purpose.CANARY: Account(CANARY_SHARE * overhead, patience=1.0),
        Purpose.WAIT: Account(WAIT_SHARE * overhead, patience=WAIT_PATIENCE),
    }


class Plausible:
    """Caps a cost at a few times the recent ones of its kind.

    A pause within a capture, as for a garbage collection or a suspended job, would else be paid back a thousandfold.
    """

    def __init__(self) -> None:
        self._costs: defaultdict[Hashable, deque[float]] = defaultdict(lambda: deque(maxlen=4))

    def __call__(self, kind: Hashable, cost: float) -> float:
        most = _MOST_GROWTH * max(self._costs[kind], default=cost)
        self._costs[kind].append(cost)
        return min(cost, most)


class Typical:
    """The median of recent costs, so that one stall, which is rarely our doing, does not freeze the video."""

    def __init__(self) -> None:
        self._costs = deque([0.0, 0.0], maxlen=5)

    def __call__(self, cost: float) -> float:
        self._costs.append(cost)
        return median(self._costs)
