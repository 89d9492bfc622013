"""A user's own torch module, made to run like one of ours."""

from __future__ import annotations

import copy
from collections.abc import Mapping

import torch
from torch.nn import functional as F

from ..errors import ModelError
from .architectures import Network
from .devices import TorchRuntime, resolve_devices
from .export import to_onnx
from .runtime import OnnxRuntime, Runtime

__all__ = ["foreign_runtime"]

_TILES_WORTH_EXPORT = 24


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


def foreign_runtime(
    module: torch.nn.Module, mean: list[float], std: list[float], tile: int, device: str, tiles: int
) -> Runtime:
    """Return the fastest runtime for some number of tiles. The module itself is left as it was."""
    devices = resolve_devices(device)
    network = Network(_Logits(copy.deepcopy(module).float().cpu()), mean, std).eval()
    if (
        devices[0].type == "cpu"
        and tiles >= _TILES_WORTH_EXPORT
        and (graph := to_onnx(network, (1, tile, tile, 3), any_size=False))
    ):
        return OnnxRuntime(graph)
    runtime = TorchRuntime(network, devices)
    try:
        runtime(torch.zeros(1, tile, tile, 3, dtype=torch.uint8).numpy())
    except (RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise ModelError(
            f"The model fails on a (1, 3, {tile}, {tile}) tile ({str(error)[:200]}); "
            "check its input size and bands."
        ) from error
    return runtime
