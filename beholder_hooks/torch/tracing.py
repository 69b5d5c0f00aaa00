"""Whether torch is recording a program instead of running one. Our hooks then do nothing."""

import torch

_MODE = torch._C._TorchDispatchModeKey
_RECORDING_MODES = (_MODE.FAKE, _MODE.PROXY, _MODE.FUNCTIONAL)


def is_tracing() -> bool:
    """Inside compilation, export, tracing, fake mode, a functorch transform or the capture of a CUDA graph.

    The values there are not a training step's, and whatever we did with them would become part of the program.
    """
    if torch.compiler.is_compiling():  # first, and alone: dynamo takes it for a constant and reads no further
        return True
    return bool(
        torch._C._is_tracing()
        or getattr(torch.fx._symbolic_trace, "_is_fx_tracing_flag", False)
        or torch._C._are_functorch_transforms_active()
        or (torch._C._len_torch_dispatch_stack() and any(map(_is_on, _RECORDING_MODES)))
        or is_capturing()
    )


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _is_on(mode: "torch._C._TorchDispatchModeKey") -> bool:
    return torch._C._get_dispatch_mode(mode) is not None
