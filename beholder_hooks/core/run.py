"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.store.run import Run, read_run

__all__ = ["Run", "read_run"]
