"""Torch modules to ONNX graphs, which are checked to give the module's answers."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnxscript.optimizer
import torch

from .answers import ExportError, first_line, made_up_pixels
from .card import Card
from .devices import probabilities
from .onnx_runtime import open_session
from .quantization import packed
from .weightless import filled

__all__ = ["Outputs", "free_axes", "to_onnx", "weightless_graph"]

log = logging.getLogger(__name__)
_OPSET = 20
"""The first with GELU as one operator, which saves a tenth of a transformer's time."""


class Outputs(torch.nn.Module):
    """Gives a network's probabilities or, with `features`, a grader's logits and features."""

    def __init__(self, network: Any, temperature: float = 1.0, features: bool = False) -> None:
        super().__init__()
        self.network = network
        self.temperature = temperature
        self.features = features

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.features:
            return torch.as_tensor(self.network.body.with_features(self.network.normalize(pixels)))
        logits = self.network(pixels)
        if self.temperature != 1:
            logits = logits / self.temperature
        if logits.ndim == 2 or logits.shape[1] == 1:
            return probabilities(logits)
        # ONNX Runtime's own softmax transposes a whole tile, twice.
        powers = (logits - logits.amax(1, keepdim=True)).exp()
        return torch.as_tensor(powers / powers.sum(1, keepdim=True))


def free_axes(card: Card) -> list[int]:
    """Return the axes of a model's input that may have any length."""
    any_size = card.kind == "segment" and not card.network.get("fixed_size")
    return [0, 1, 2] if any_size else [0]


def weightless_graph(network: torch.nn.Module, card: Card, basis: str, features: bool) -> bytes:
    """Return a graph of a card's network for `weightless.filled`, or raise `ExportError`."""
    example = made_up_pixels((2, *card.input_shape(basis)[1:]))
    return _weightless(Outputs(network, features=features), example, free_axes(card), "network.")


def to_onnx(
    module: torch.nn.Module,
    example: np.ndarray,
    axes: list[int],
    integers: bool = False,
    opset: int = _OPSET,
) -> bytes:
    """Return a module's whole graph, or raise `ExportError`. The input's `axes` are left free.

    With `integers`, layers with 8-bit weights use operators that only ONNX Runtime has.
    """
    weights = _weights(module, "")
    return filled(
        _weightless(module, example, axes, "", opset), packed(weights) if integers else weights
    )


def _weights(module: torch.nn.Module, prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): value.numpy() for name, value in module.state_dict().items()}


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep the exporter's many notes for -v."""
    notes = io.StringIO()
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "torch.fx")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(notes), torch.no_grad():
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if notes.getvalue():
            log.debug(notes.getvalue())


def _weightless(
    module: torch.nn.Module, example: np.ndarray, axes: list[int], prefix: str, opset: int = _OPSET
) -> bytes:
    """Export a module with its weights as further inputs, named without `prefix`."""
    weights = _weights(module.eval(), prefix)
    # The check has another shape, to catch any size that the exporter took for a constant.
    other = {0: 1, 1: 192, 2: 160}
    shape = tuple(other[axis] if axis in axes else side for axis, side in enumerate(example.shape))
    check = made_up_pixels(shape).astype(example.dtype) if axes else example
    try:
        with _quietly():
            graph = _export(module, example, axes, prefix, set(weights), opset)
            expected = module(torch.from_numpy(check)).numpy()
        (found,) = open_session(filled(graph, weights)).run(None, {"pixels": check})
    except Exception as error:  # Any network may come here, and fail in any way.
        log.debug("The export to ONNX failed:", exc_info=True)
        raise ExportError(first_line(error.__cause__ or error)) from error
    if found.shape != expected.shape or not np.allclose(found, expected, 1e-3, 2e-3, True):
        raise ExportError("the exported graph gives other answers")
    return graph


def _export(
    module: torch.nn.Module,
    example: np.ndarray,
    axes: list[int],
    prefix: str,
    weights: set[str],
    opset: int,
) -> bytes:
    program: Any = torch.onnx.export(
        module,
        (torch.from_numpy(example),),
        input_names=["pixels"],
        output_names=["probabilities"],
        dynamic_shapes=(dict.fromkeys(axes, torch.export.Dim.DYNAMIC),),
        opset_version=opset,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    # The weights become inputs before the graph is simplified, so none is folded into a constant.
    graph = program.model.graph
    for name in list(graph.initializers):
        if name.removeprefix(prefix) in weights:
            weight = graph.initializers.pop(name)
            weight.const_value = None
            weight.name = name.removeprefix(prefix)
            graph.inputs.append(weight)
    onnxscript.optimizer.optimize(program.model)
    model = program.model_proto
    # These hold stack traces, with the paths of the machine that exported the graph.
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return bytes(model.SerializeToString())
