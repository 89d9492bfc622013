"""Moving arrays to and from a device. All that differs between CUDA, MPS and a CPU is here."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

__all__ = ["download", "is_out_of_memory", "turn_on", "upload", "wait_for"]

_MPS_LOCK = threading.Lock()


def turn_on(device: torch.device) -> AbstractContextManager[Any]:
    """Wait for a turn to use a device. MPS must not be given work by two threads at once."""
    return _MPS_LOCK if device.type == "mps" else nullcontext()


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return an array as a tensor on a device.

    Only CUDA copies in the background, and only from pinned memory, which torch keeps until the
    copy is done. On MPS a background copy can read memory that has been freed.
    """
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def download(tensors: list[torch.Tensor]) -> Callable[[], list[np.ndarray]]:
    """Start copying tensors from their device. Return a function that waits for the arrays."""
    device = tensors[0].device
    in_background = device.type == "cuda"
    copies = [tensor.contiguous().to("cpu", non_blocking=in_background) for tensor in tensors]
    copied = None
    if in_background:
        copied = torch.cuda.Event(blocking=True)
        copied.record(torch.cuda.current_stream(device))

    def arrays() -> list[np.ndarray]:
        if copied is not None:
            copied.synchronize()
        return [copy.numpy() for copy in copies]

    return arrays


def wait_for(device: torch.device) -> None:
    """Wait until a device has done all the work that it has been given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether a device ran out of memory. MPS says so in a plain `RuntimeError`."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and "out of memory" in str(error).lower()
