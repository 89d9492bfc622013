"""A user's own torch module, made to run like one of ours."""

from __future__ import annotations

import copy
import logging

import numpy as np
import torch
from torch.nn import functional as F

from ..errors import ModelError
from .answers import ExportError, first_line, require_numbers
from .architectures import Network
from .converted import main_output
from .devices import CPU, TorchRuntime, checked_runtime
from .onnx_runtime import OnnxRuntime
from .runtime import Runtime

__all__ = ["foreign_runtime"]

log = logging.getLogger(__name__)
_TILES_WORTH_CHECKING = 24
"""With fewer tiles, checking bfloat16 takes longer than it saves."""
_TILES_WORTH_EXPORTING = 500
"""An export to ONNX takes some seconds, and saves about a sixth of the time of each tile."""


class _Logits(torch.nn.Module):
    """Gives a module's logits as (n, classes, h, w), at the tile's size."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = main_output(self.module(image))
        if logits.ndim == 3:
            logits = logits[:, None]
        if logits.shape[2:] == image.shape[2:]:
            return logits
        return F.interpolate(logits, image.shape[2:], mode="bilinear")


def foreign_runtime(
    module: torch.nn.Module,
    mean: list[float],
    std: list[float],
    device: str,
    workers: int,
    tiles: int,
    samples: np.ndarray,
) -> tuple[Runtime, int]:
    """Return the fastest runtime for a number of tiles like `samples`, and the number of classes.

    The samples are (n, h, w, 3) imagery. The module itself is left as it was.
    """
    network = Network(_Logits(copy.deepcopy(module).float().cpu()), mean, std).eval()
    on_cpu = TorchRuntime(network, [CPU], workers=workers)
    try:
        expected = on_cpu.one_by_one(samples)
    except (RuntimeError, ValueError, KeyError, AttributeError) as error:
        raise ModelError(
            f"The model fails on a (1, 3, {samples.shape[1]}, {samples.shape[2]}) tile "
            f"({first_line(error)}); check its input size and bands."
        ) from error
    classes = require_numbers(expected).shape[1]
    if on_gpu := checked_runtime(network, device, samples):
        return on_gpu, classes
    if tiles >= _TILES_WORTH_CHECKING and on_cpu.try_half(samples, expected):
        return on_cpu, classes
    if tiles >= _TILES_WORTH_EXPORTING:
        from .tracing import Outputs, to_onnx

        try:
            return OnnxRuntime(to_onnx(Outputs(network), samples[:1], axes=[])), classes
        except ExportError as error:
            log.warning("The model cannot run in ONNX Runtime (%s), so torch runs it.", error)
    return on_cpu, classes
