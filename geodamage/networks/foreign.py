"""A user's own torch module, made to run like one of ours."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np
import torch
from torch.nn import functional as F

from ..errors import ModelError
from .architectures import Network
from .devices import TorchRuntime, has_bfloat16, resolve_devices
from .export import to_onnx
from .onnx_runtime import OnnxRuntime
from .runtime import Runtime

__all__ = ["foreign_runtime"]

_TILES_WORTH_TUNING = 24
_AGREEMENT = 0.9994
"""The share of sample pixels that bfloat16 must keep, for 99.9% of a scene's to be kept."""


class _Logits(torch.nn.Module):
    """Finds the logits in what torchvision, transformers and others return, at the tile's size."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = self.module(image)
        if isinstance(logits, Mapping):
            logits = logits["out" if "out" in logits else "logits"]
        logits = logits[0] if isinstance(logits, tuple | list) else logits
        logits = logits[:, None] if logits.ndim == 3 else logits
        same = tuple(map(int, logits.shape[2:])) == tuple(map(int, image.shape[2:]))
        return torch.as_tensor(
            logits if same else F.interpolate(logits, image.shape[2:], mode="bilinear")
        )


def _keeps_answer(fast: Runtime, samples: np.ndarray, answers: Iterable[np.ndarray]) -> bool:
    """Tell whether a runtime gives the plain one's classes on some real tiles."""
    try:
        kept = [
            (fast(one[None]).argmax(1) == answer.argmax(1)).mean()
            for one, answer in zip(samples, answers, strict=True)
        ]
    except (RuntimeError, TypeError):  # Some layers have no bfloat16 form.
        return False
    return bool(np.mean(kept) >= _AGREEMENT)


def foreign_runtime(
    module: torch.nn.Module,
    mean: list[float],
    std: list[float],
    device: str,
    tiles: int,
    samples: np.ndarray,
) -> Runtime:
    """Return the fastest runtime for some number of tiles like the (n, h, w, 3) `samples`.

    The module itself is left as it was.
    """
    devices, tile = resolve_devices(device), samples.shape[1]
    network = Network(_Logits(copy.deepcopy(module).float().cpu()), mean, std).eval()
    plain = TorchRuntime(network, devices)
    try:
        first = plain(samples[:1])
    except (RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise ModelError(
            f"The model fails on a (1, 3, {tile}, {tile}) tile ({str(error)[:200]}); "
            "check its input size and bands."
        ) from error
    if devices[0].type != "cpu" or tiles < _TILES_WORTH_TUNING:
        return plain
    fast = TorchRuntime(network, devices, bfloat16=True)
    answers = chain([first], map(plain, samples[1:, None]))
    if has_bfloat16() and _keeps_answer(fast, samples, answers):
        return fast
    graph = to_onnx(network, (1, tile, tile, 3), any_size=False)
    return OnnxRuntime(graph) if graph else plain
