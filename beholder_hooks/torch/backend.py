"""torch tensors. They are cut down on their device, and only the sample is copied."""

from typing import Any

import numpy as np
import torch

from beholder_hooks.core.backends import Backend, Slices

# NumPy has no bfloat16 or float8, so those become float32.
_KEPT = {torch.float64, torch.complex64, torch.complex128, torch.bool, torch.float32}


class TorchBackend(Backend):
    def prepare(self, array: Any) -> Any:
        array = array.detach()
        return array.dequantize() if array.is_quantized else array

    def dtype(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def copy(self, array: Any, slices: Slices) -> np.ndarray:
        sample = array[slices] if array.layout == torch.strided else _dense_sample(array, slices)
        dtype = sample.dtype
        if dtype not in _KEPT and (dtype.is_floating_point or dtype.is_complex):
            dtype = torch.complex64 if dtype.is_complex else torch.float32
        # Forced copy: on the CPU, .numpy() aliases the live weights.
        return sample.to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy(force=True)


def _dense_sample(array: Any, slices: Slices) -> Any:
    array = array.to_sparse_coo()
    for axis, part in enumerate(slices):
        array = array.index_select(axis, torch.arange(*part.indices(array.shape[axis]), device=array.device))
    return array.to_dense()


BACKEND = TorchBackend()
