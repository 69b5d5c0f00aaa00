"""A live video of a model's weights, gradients and activations in TensorBoard. Imports no framework."""

from beholder_hooks.core.beholder import Beholder
from beholder_hooks.core.guard import BeholderWarning
from beholder_hooks.core.run import read_run

__all__ = ["Beholder", "BeholderWarning", "read_run"]
