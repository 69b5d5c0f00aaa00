"""Phrases that the findings share."""

from beholder_hooks.core.data.sources import SOURCES


def steps(first: int, last: int) -> str:
    return f"at step {last:,}" if first == last else f"between steps {first:,} and {last:,}"


def tensor(name: str) -> str:
    source, _, own = name.partition("/")
    return SOURCES[source].phrase.format(own) if own else f"the {name}"


def others(count: int, noun: str) -> str:
    return f" (and {count:,} other {noun}{'s' * (count > 1)})" if count > 0 else ""
