"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.training.guard import BeholderWarning

__all__ = ["BeholderWarning"]
