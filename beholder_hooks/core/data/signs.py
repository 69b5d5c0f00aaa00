"""Signs: what an adapter notices about a step, beyond the values of its tensors. A census carries them to the rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True, eq=False)
class Sign:
    tensor: str = ""  # the full name of the tensor or layer output that it is about

    def readings(self) -> Mapping[str, float | np.ndarray]:
        """What is stored of it, by kind of reading, such as `entropy/`."""
        return {}
