"""A released import path, which programs and pickles may name."""

from beholder_hooks.core.files.formats import StoreError

__all__ = ["StoreError"]
