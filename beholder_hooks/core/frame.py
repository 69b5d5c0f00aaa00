"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.render.frame import Frame

__all__ = ["Frame"]
