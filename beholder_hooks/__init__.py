"""A live video of a model's weights, gradients and activations in TensorBoard. Imports no framework."""

from beholder_hooks.core.beholder import Beholder
from beholder_hooks.core.guard import BeholderWarning
from beholder_hooks.core.run import read_run
from beholder_hooks.events.histograms import read_tensorboard_histograms
from beholder_hooks.events.scalars import read_tensorboard_scalars

__all__ = ["Beholder", "BeholderWarning", "read_run", "read_tensorboard_histograms", "read_tensorboard_scalars"]
