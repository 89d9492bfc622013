"""Torch modules to ONNX graphs that are checked to give the same answer."""

from __future__ import annotations

import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import ModelError
from ..files import new_file, refuse_existing
from .card import Card
from .devices import probabilities
from .onnx_runtime import OnnxRuntime
from .quantization import in_int8

__all__ = ["export_model", "to_onnx"]

log = logging.getLogger(__name__)


class _Probabilities(torch.nn.Module):
    def __init__(self, network: Any, temperature: float, features: bool) -> None:
        super().__init__()
        self.network, self.temperature, self.features = network, temperature, features

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.features:
            return torch.as_tensor(self.network.body.with_features(self.network.normalize(pixels)))
        logits = self.network(pixels)
        if self.temperature != 1:
            logits = logits / self.temperature
        if logits.ndim == 2 or int(logits.shape[1]) == 1:
            return probabilities(logits)
        # ONNX Runtime's own softmax transposes a whole tile, twice.
        powers = (logits - logits.amax(1, keepdim=True)).exp()
        return torch.as_tensor(powers / powers.sum(1, keepdim=True))


def to_onnx(
    network: torch.nn.Module,
    shape: tuple[int, int, int, int],
    any_size: bool,
    temperature: float = 1.0,
    features: bool = False,
    portable: bool = False,
) -> bytes:
    """Return a graph from uint8 `pixels` to `probabilities`, or nothing if none matches torch.

    With `features`, the output is instead a grader's logits followed by its features. Unless
    `portable`, layers with 8-bit weights use integer operators that only ONNX Runtime has.
    """
    module, graph = _Probabilities(network, temperature, features).eval(), io.BytesIO()
    rng = np.random.default_rng(0)
    example = rng.integers(0, 256, shape, np.uint8)
    # The check has another shape, to catch any size that tracing took for a constant.
    check = rng.integers(0, 256, (2, 64, 96, shape[3]) if any_size else shape, np.uint8)
    check = np.concatenate([check] * 3) if shape[3] > 3 else check
    axes = {0: "batch", 1: "height", 2: "width"} if any_size else {0: "batch"}
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module,
                (torch.from_numpy(example),),
                graph,  # type: ignore[arg-type]
                input_names=["pixels"],
                output_names=["probabilities"],
                dynamic_axes={"pixels": axes, "probabilities": {0: "batch"}},
                opset_version=18,
                dynamo=False,
            )
            expected = module(torch.from_numpy(check)).numpy()
        np.testing.assert_allclose(OnnxRuntime(graph.getvalue())(check), expected, 1e-3, 2e-3)
    except Exception as error:  # Any network may come here, and torch can still run it.
        log.debug("Staying with torch, as ONNX export failed: %s", error)
        return b""
    return graph.getvalue() if portable else in_int8(graph.getvalue())


def export_model(card: Card, network: torch.nn.Module, path: Path, overwrite: bool) -> list[Path]:
    """Write a model's graphs, with calibration included and the card in their metadata."""
    import onnx

    if card.kind == "spread":
        raise ModelError(
            f"{card.name} models fire spread, which has no ONNX form; export an image model."
        )
    paths = [
        path.with_stem(f"{path.stem}-{basis}") if index else path
        for index, basis in enumerate(card.bases)
    ]
    for target in paths:
        refuse_existing(target, overwrite)
    for basis, target in zip(card.bases, paths, strict=True):
        graph = to_onnx(
            network,
            card.input_shape(basis),
            card.kind == "segment",
            card.temperature.get(basis, 1.0),
            portable=True,
        )
        if not graph:
            raise ModelError(
                f"{card.name} has operations that ONNX lacks; run with -v to see which."
            )
        message = onnx.load_from_string(graph)
        onnx.helper.set_model_props(message, card.as_metadata())
        with new_file(target, overwrite) as draft:
            onnx.save(message, draft, "protobuf")
    return paths
