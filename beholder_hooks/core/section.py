"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.data.section import Section

__all__ = ["Section"]
