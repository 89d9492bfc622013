"""Mixed precision for training: half on CUDA, and bfloat16 on a CPU that is made for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..networks.devices import traits_of

__all__ = ["loss_scaler", "mixed_precision"]


class _DepthwiseInFull(TorchFunctionMode):
    """Keeps depthwise convolutions out of bfloat16, where their gradients are 50 times slower."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and args[1].shape[1] == 1:
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    """Run the forward pass in the device's faster precision, if it has one."""
    traits = traits_of(device)
    with ExitStack() as stack:
        if traits.half is not None:
            stack.enter_context(torch.autocast(device.type, traits.half))
            if not traits.is_accelerator:
                stack.enter_context(_DepthwiseInFull())
        yield


def loss_scaler(device: torch.device) -> torch.amp.GradScaler:
    """Return what keeps small gradients from vanishing in float16. Elsewhere it does nothing."""
    return torch.amp.GradScaler(device.type, enabled=traits_of(device).half == torch.float16)
