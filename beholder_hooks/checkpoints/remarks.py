"""What is worth knowing about a series and is no fault: what was guessed, left out, or taken to be on purpose."""

from collections.abc import Iterable, Iterator, Sequence

from beholder_hooks.checkpoints import comparing, faults, movement, roles
from beholder_hooks.checkpoints.measuring import Measured
from beholder_hooks.checkpoints.series import Reading
from beholder_hooks.core.data.wording import counted, listed


def remarks(readings: Sequence[Reading], base: Reading | None = None) -> list[str]:
    read = [each for each in readings if each.tensors]
    found = list(_on_steps(readings)) if len(readings) > 1 else []
    skipped: dict[str, dict[str, None]] = {}
    for reading in read:
        for why, names in reading.skipped.items():
            skipped.setdefault(why, {}).update(dict.fromkeys(names))
    found += [f"Not read, because {why}: {_quoted(names)}." for why, names in skipped.items()]
    if read:
        found += _on_zeros(read[-1])
        if codes := [t for t in read[-1].tensors.values() if t.stored.quantized and t.name.endswith("weight")]:
            found.append(f"Quantized, so only their scales were checked, and only for NaN: {_named(codes)}.")
    if read and base:
        found += _on_matching(read[-1], base)
    if len(read) > 1:
        found += _on_matching(read[-1], read[0])
        if base is None and (still := movement.unmoved(read[-1], read[0])):
            between = f"from `{read[0].label}` to `{read[-1].label}`"
            found.append(f"{counted(len(still), 'layer')} did not change {between}: {_quoted(still)}.")
    return found


def _on_steps(readings: Sequence[Reading]) -> Iterator[str]:
    if unknown := [each.label for each in readings if each.step_source == "order"]:
        yield f"No step was found for {_quoted(unknown)}, so the number given is only a place in the series."
    if any(each.step_source == "epoch" for each in readings):
        yield "The steps are numbers of epochs."


def _on_zeros(reading: Reading) -> Iterator[str]:
    zeros = [each for each in reading.learnt if each.is_all_zeros]
    if fresh := [each for each in zeros if roles.starts_at_zero(each.name)]:
        yield f"All zeros, as they start: {_named(fresh)}."
    rows = [(each, each.channels[0]) for each in reading.learnt if each.channels and each.channels[0].width > 1]
    if padded := [each for each, channels in rows if channels.dead.any() and faults.is_padding(each, channels)]:
        yield f"Rows of zeros that look like padding: {_named(padded)}."
    if faded := [each for each, channels in rows if channels.faded]:
        yield f"Some channels have faded to nearly zero, as unused ones do under weight decay: {_named(faded)}."


def _on_matching(now: Reading, before: Reading) -> Iterator[str]:
    pairs = comparing.counterparts(now.tensors, before.tensors)
    matched = {each.name for each in pairs.values()}
    if not pairs and any(roles.is_adapter_output(name) for name in now.tensors):
        yield f"`{now.label}` is an adapter: it adds to the tensors of `{before.label}`, and holds none of them."
        return
    for ours, theirs, known in ((now, before, pairs), (before, now, matched)):
        if alone := [each for each in ours.learnt if each.name not in known and not each.is_alias]:
            yield f"In `{ours.label}`, with nothing of that name and shape in `{theirs.label}`: {_named(alone)}."


def _named(tensors: Iterable[Measured]) -> str:
    return _quoted(each.name for each in tensors)


def _quoted(names: Iterable[str]) -> str:
    return listed([f"`{name}`" for name in names])
