"""Follows each tensor through a series of checkpoints, and words what went wrong as findings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from beholder_hooks.checkpoints import comparing, faults, movement, roles
from beholder_hooks.checkpoints.faults import Case
from beholder_hooks.checkpoints.measuring import Measured
from beholder_hooks.checkpoints.pace import pace_of
from beholder_hooks.checkpoints.series import KNOWN, Reading, full_name
from beholder_hooks.core.data.finding import NON_FINITE, Finding
from beholder_hooks.core.data.wording import counted, listed

SCALE_JUMP, DEAD_ROWS, OUTLIER_CHANNELS, DAMAGED = "scale_jump", "dead_rows", "outlier_channels", "damaged_file"
_RULES: dict[str, Callable[[Case], str]] = {
    NON_FINITE: faults.non_finite,
    OUTLIER_CHANNELS: faults.outlier_channels,
    DEAD_ROWS: faults.dead_rows,
    SCALE_JUMP: faults.scale_jump,
}
_ADVICE = {
    NON_FINITE: "Training cannot repair such values: resume from an earlier checkpoint.",
    OUTLIER_CHANNELS: "Such a channel swamps the others, and ruins quantization and float16.",
    DEAD_ROWS: "Unless that is padding or pruning, look for a faulty load, merge or resize.",
    SCALE_JUMP: "Look for a spike in the loss between the two, a change of learning rate, or a faulty load or merge.",
}

State = tuple[Measured, str]  # with the label of its checkpoint


@dataclass
class _Episode:
    kind: str
    tensor: Measured
    evidence: str
    first: int  # places in the series
    last: int
    before: State | None
    ended: int | None = None


def findings(readings: Sequence[Reading], base: Reading | None = None) -> list[Finding]:
    """`readings` are in order."""
    read = [each for each in readings if each.tensors]
    alike: defaultdict[tuple[int, str], list[_Episode]] = defaultdict(list)
    for episode in _episodes(read, base):
        alike[episode.first, episode.kind].append(episode)
    found = [
        _finding(group, read)
        for _, episodes in sorted(alike.items(), key=lambda item: (item[0][0], list(_RULES).index(item[0][1])))
        for group in movement.grouped(episodes)
    ]
    found += [
        Finding(DAMAGED, each.label, each.step, each.step, f"{each.error}.") for each in readings if each.is_damaged
    ]
    return sorted(found, key=lambda finding: finding.first_step) + list(movement.never_moved(read, base))


def _episodes(read: Sequence[Reading], base: Reading | None) -> Iterator[_Episode]:
    """Each is yielded when it begins, and grows afterwards. A return to the earlier state is no second fault."""
    previous = base
    states: dict[str, State] = {name: (each, base.label) for name, each in base.tensors.items()} if base else {}
    ongoing: dict[tuple[str, str], _Episode] = {}
    for at, reading in enumerate(read):
        pairs = comparing.counterparts(reading.tensors, previous.tensors) if previous else {}
        pace = pace_of(reading, pairs)
        is_fresh = reading.step_source in KNOWN and reading.step <= 1
        earlier, states, standing, ongoing = states, {}, ongoing, {}
        for name, now in reading.tensors.items():
            old_name = pairs[name].name if name in pairs else None
            last = earlier.get(old_name) if old_name is not None else None
            if state := last if now.health.non_finite else (now, reading.label):
                states[name] = state
            is_lopsided = False
            for kind, rule in _RULES.items():
                episode = standing.get((kind, old_name)) if old_name is not None else None
                before = episode.before if episode else last
                tensor, since = before or (None, "")
                is_hidden = kind != NON_FINITE and now.health.non_finite > 0  # nothing else can be told for now
                evidence = "" if is_hidden else rule(Case(now, tensor, since, bool(episode), pace, is_fresh))
                if evidence and episode is None:
                    episode = _Episode(kind, now, evidence, at, at, before)
                    if not now.is_alias and not (kind == SCALE_JUMP and is_lopsided):
                        yield episode
                if episode is None:
                    continue
                is_lopsided |= kind in (OUTLIER_CHANNELS, DEAD_ROWS)  # they change the scale as they come and go
                episode.last = at if evidence else episode.last
                if evidence or is_hidden or (now.is_all_zeros and kind == DEAD_ROWS):
                    ongoing[kind, name] = episode
                else:
                    episode.ended = at
        previous = reading


def _finding(group: Sequence[_Episode], read: Sequence[Reading]) -> Finding:
    lead, last = group[0], max(each.last for each in group)
    here, names = read[lead.first], [f"`{each.tensor.name}`" for each in group[1:]]
    sentences = [f"In `{here.label}`, `{lead.tensor.name}` {lead.evidence}."]
    if names:
        sentences.append(f"The same goes for {counted(len(names), 'other tensor')}: {listed(names)}.")
    if lead.kind == NON_FINITE and (finite := [each for each in read[: lead.first] if _is_finite(each)]):
        sentences.append(f"The last finite checkpoint before it is `{finite[-1].label}`.")
    if last > lead.first:
        sentences.append(f"It is still so in `{read[last].label}`.")
    if is_over := all(each.ended is not None for each in group):
        sentences.append(f"In `{read[max(each.ended or 0 for each in group)].label}` it is no longer so.")
    # Training does not undo a NaN, so then the run was sound and the file is not.
    is_file = is_over and lead.kind == NON_FINITE
    sentences.append("Suspect the saving, unless the run was rolled back." if is_file else _ADVICE[lead.kind])
    message = " ".join(sentences)
    return Finding(lead.kind, full_name(lead.tensor), here.step, read[last].step, message, found_step=here.step)


def _is_finite(reading: Reading) -> bool:
    return not any(each.health.non_finite and each.role != roles.MASK for each in reading.tensors.values())
