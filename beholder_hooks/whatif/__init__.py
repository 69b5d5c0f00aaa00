"""The What-If tab, and `show()`, which opens it without TensorBoard. Nothing else in the package imports it."""

from beholder_hooks.whatif.standalone import Page, show

__all__ = ["Page", "show"]
