"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.data.health import Health

__all__ = ["Health"]
