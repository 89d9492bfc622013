"""Running a torch module on a CPU, one or several CUDA cards, or Apple's MPS."""

from __future__ import annotations

import copy
import itertools
import threading
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from ..errors import ModelError, OptionError

__all__ = ["TorchRuntime", "autocast", "has_bfloat16", "probabilities", "resolve_devices"]

_BYTES_PER_PIXEL = 1500
"""A generous estimate of a U-Net's peak activations in half precision."""


def resolve_devices(name: str) -> list[torch.device]:
    """Return the devices that `auto`, `cpu`, `mps`, `cuda` (every card) or `cuda:N` stands for."""
    cards = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    present = {"cpu": [torch.device("cpu")], **{str(card): [card] for card in cards}}
    if torch.backends.mps.is_available():
        present["mps"] = [torch.device("mps")]
    if cards:
        present["cuda"] = cards
    present["auto"] = present.get("cuda") or present.get("mps") or present["cpu"]
    if name not in present:
        raise OptionError(
            f"--device {name} is not available here; use one of: {', '.join(present)}."
        )
    return present[name]


def has_bfloat16() -> bool:
    """Tell whether this CPU multiplies bfloat16 in hardware. On others it is very slow."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast(device: torch.device, bfloat16: bool = False) -> AbstractContextManager[Any]:
    """Use half precision on CUDA and, if asked, bfloat16 on a CPU."""
    return (
        torch.autocast("cuda") if device.type == "cuda" else torch.autocast("cpu", enabled=bfloat16)
    )


def probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Apply softmax over the classes; a single logit is the second of two classes."""
    if int(logits.shape[1]) == 1:
        positive = logits.sigmoid()
        return torch.cat([1 - positive, positive], 1)
    return logits.softmax(1)


class TorchRuntime:
    """Turns uint8 batches into probabilities. Calls from several threads share the devices."""

    def __init__(
        self,
        network: torch.nn.Module,
        devices: list[torch.device],
        bfloat16: bool = False,
        features: bool = False,
    ) -> None:
        self._features = features
        self.name, self._bfloat16 = f"torch {devices[0].type}", bfloat16
        copies = [network, *(copy.deepcopy(network) for _ in devices[1:])]
        self._replicas = [
            (module.to(device, memory_format=torch.channels_last).eval(), device, threading.Lock())  # type: ignore[call-overload]
            for module, device in zip(copies, devices, strict=True)
        ]
        self._turn = itertools.count()
        free = [torch.cuda.mem_get_info(d)[0] for d in devices if d.type == "cuda"]
        self.batch_pixels = min(min(free) // _BYTES_PER_PIXEL, 2**24) if free else 2**18
        if devices[0].type == "mps":
            self.batch_pixels = 2**20

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        pixels = batch.shape[1] * batch.shape[2]
        size = max(self.batch_pixels // pixels, 1)
        if len(batch) > size:
            return np.concatenate([self(batch[i : i + size]) for i in range(0, len(batch), size)])
        try:
            return self._run(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise ModelError(
                    "The device is out of memory; use a smaller --tile or --device cpu."
                ) from None
            self.batch_pixels = len(batch) // 2 * pixels
        return self(batch)

    def _outputs(self, network: Any, pixels: torch.Tensor) -> torch.Tensor:
        if self._features:
            return torch.as_tensor(network.body.with_features(network.normalize(pixels))).float()
        return probabilities(network(pixels).contiguous().float())

    def _run(self, batch: np.ndarray) -> np.ndarray:
        network, device, lock = self._replicas[next(self._turn) % len(self._replicas)]
        pixels = torch.from_numpy(batch)
        with torch.inference_mode(), autocast(device, self._bfloat16):
            if device.type != "cuda":
                with lock:
                    return self._outputs(network, pixels.to(device)).cpu().numpy()
            # Only queueing holds the lock, so the card always has another thread's batch waiting.
            pixels, done = pixels.pin_memory(), torch.cuda.Event()
            with lock, torch.cuda.device(device):
                result = self._outputs(network, pixels.to(device, non_blocking=True))
                host = torch.empty(result.shape, pin_memory=True)
                host.copy_(result.contiguous(), non_blocking=True)
                done.record()
            done.synchronize()
            return host.numpy()
