"""Mixed precision for training: half on CUDA, and bfloat16 on a CPU that is made for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..networks.devices import autocast, has_bfloat16

__all__ = ["mixed_precision"]


class _DepthwiseInFull(TorchFunctionMode):
    """Keeps depthwise convolutions out of bfloat16, where their gradients are 50 times slower."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and args[1].shape[1] == 1:
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    bfloat16 = device.type == "cpu" and has_bfloat16()
    with autocast(device, bfloat16), _DepthwiseInFull() if bfloat16 else nullcontext():
        yield
