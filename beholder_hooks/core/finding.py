"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.data.finding import Finding

__all__ = ["Finding"]
