"""What is due at this step. Pure bookkeeping: the time is passed in."""

from dataclasses import dataclass
from math import inf

from beholder_hooks.core.data.controls import Controls
from beholder_hooks.core.data.demand import Demand
from beholder_hooks.core.data.options import Options
from beholder_hooks.core.data.variance import Windows, window_length
from beholder_hooks.core.files.intervals import LOCAL, Intervals
from beholder_hooks.core.training import budget

LAST_EARLY_UPDATE = 256
UNRATIONED_UPDATES = 1024  # after these, a canary that is dear next to a very short step skips some steps
_CENSUS_SECONDS = 0.25
_NEVER = 1 << 62


@dataclass(frozen=True)
class Plan:
    """What to store of a step."""

    keyframe: bool = False
    census: bool = False
    light: bool = False  # the census is for histograms alone
    ratios: bool = False  # sample the weights, to compare them with the step before
    free: bool = False  # a fixed cost, which no account pays for
    show_all: bool = False


class Schedule:
    """The worker sets `demand` and pays into the accounts; everything else belongs to the training thread."""

    def __init__(self, options: Options, intervals: Intervals = LOCAL) -> None:
        self._intervals = intervals
        self.demand = Demand()
        self.due_at = 0.0  # nothing is due before this time...
        self.due_update = 0  # ...and this update of the take
        self.slowed = False
        self.live_account = budget.Account(budget.LIVE_SHARE, patience=1.0)
        self.keyframe_account = budget.Account(budget.KEYFRAME_SHARE * options.overhead)
        self.census_account = budget.Account(budget.CENSUS_SHARE * options.overhead)
        self.canary_account = budget.Account(budget.CANARY_SHARE * options.overhead, patience=1.0)
        self.windows = Windows(1)
        self._every_step = options.health == "every_step"
        self._budgeted = options.health == "auto" or options.histogram_every is None  # censuses follow the budget
        self._light = options.health == "off"
        self._served = self.demand
        self._fresh = True  # the demand is new and has not had a full window yet
        self._wants_census = self._wants_ratios = False
        self._frame_at = self._keyframe_at = self._census_at = 0.0

    def ask(self, demand: Demand) -> None:
        if demand != self.demand:
            self.demand = demand
            self.due_at = 0.0

    def request(self, *, census: bool = False, ratios: bool = False) -> None:
        """For the next step."""
        self._wants_census |= census
        self._wants_ratios |= ratios
        self.due_at = 0.0

    def retire(self) -> None:
        """For a rank that stores nothing: from now on only a canary calls for a census."""
        self.demand, self.due_update = Demand(Controls(fps=0)), _NEVER
        self._every_step = self._budgeted = False

    def restart(self) -> None:
        self.due_update, self.due_at = 0, 0.0
        self.windows.clear()

    def plan(self, now: float, update: int) -> Plan:
        controls = self._current().controls
        early = update >= self.due_update
        keyframe = update == 0 or (controls.fps > 0 and (early or now >= self._next_keyframe()))
        census = self._wants_census or (early and self._budgeted) or now >= self._next_census()
        plan = Plan(keyframe, census, self._light, self._wants_ratios, early, controls.show_all)
        self._wants_census = self._wants_ratios = False
        if early:
            self.due_update = 1 << update.bit_length() if update < LAST_EARLY_UPDATE else _NEVER
        if keyframe:
            self._keyframe_at = now + self._intervals.keyframe
        if census:
            self._census_at = now + _CENSUS_SECONDS
        return plan

    def live(self, now: float, keyframe: bool) -> Demand | None:
        """The demand, if this step is to be sampled for it."""
        demand = self._current()
        # A keyframe alone would replace the watcher's picture with a coarser one.
        due = now >= self._next_frame() or (keyframe and self.windows.length == 1)
        return demand if demand.watched and due else None

    def publishes(self, now: float) -> bool:
        """Whether the live samples just added make a frame. Call it once for each live capture."""
        windows, period = self.windows, 1 / (self._served.controls.fps or 1)
        publish = windows.length == 1 or ((windows.full or self._fresh) and now >= self._frame_at)
        if publish:
            self._frame_at = min(max(self._frame_at, now - period / 2), now + period / 2) + period
        if windows.full:
            self.slowed = self.live_account.solvent_at > max(self._frame_at, now)
            publish, self._fresh = publish or self._fresh, False
            if windows.length == 1 or self.live_account.solvent_at > now:
                windows.clear()  # sliding costs too much: wait, then fill the window in one burst
        return publish

    def settle(self) -> None:
        served = self._served
        keyframe = self._next_keyframe() if served.controls.fps > 0 else inf
        self.due_at = min(keyframe, self._next_census(), self._next_frame() if served.watched else inf)
        if self.demand is not served or self._wants_census or self._wants_ratios:
            self.due_at = 0.0

    def _current(self) -> Demand:
        before, demand = self._served, self.demand
        if demand is before:
            return demand
        self._served = demand
        if before.controls.mode != demand.controls.mode or window_length(demand.controls) != self.windows.length:
            self.windows = Windows(window_length(demand.controls))
        elif not demand.watched or not before.watched:
            self.windows.clear()
        self.windows.recount()
        self._fresh, self._frame_at, self.slowed = True, 0.0, False
        self.live_account.forgive()  # someone is waiting to see the effect of a click
        return demand

    def _next_frame(self) -> float:
        return 0.0 if self.windows.filling else max(self._frame_at, self.live_account.solvent_at)

    def _next_keyframe(self) -> float:
        return max(self._keyframe_at, self.keyframe_account.solvent_at)

    def _next_census(self) -> float:
        if self._every_step:
            return 0.0
        return max(self._census_at, self.census_account.solvent_at) if self._budgeted else inf
