"""A model as ONNX files, for other programs."""

from __future__ import annotations

from pathlib import Path

import onnx
import torch

from ..errors import ModelError
from ..files import new_file, refuse_existing
from .answers import ExportError, made_up_pixels
from .card import Card
from .tracing import Outputs, free_axes, to_onnx

__all__ = ["export_model"]

_OPSET = 18
"""The oldest that torch exports, so that the most programs can read the files."""


def export_model(card: Card, network: torch.nn.Module, path: Path, overwrite: bool) -> list[Path]:
    """Write a model's graphs, with calibration included and the card in their metadata."""
    if card.kind == "spread":
        raise ModelError(
            f"{card.name} models fire spread, which has no ONNX form; export an image model."
        )
    paths = [path, *(path.with_stem(f"{path.stem}-{basis}") for basis in card.bases[1:])]
    for target in paths:
        refuse_existing(target, overwrite)
    for basis, target in zip(card.bases, paths, strict=True):
        module = Outputs(network, card.temperature.get(basis, 1.0))
        example = made_up_pixels((2, *card.input_shape(basis)[1:]))
        try:
            graph = onnx.load_from_string(to_onnx(module, example, free_axes(card), opset=_OPSET))
        except ExportError as error:
            raise ModelError(
                f"{card.name} cannot be written as ONNX ({error}); run with -v to see more."
            ) from None
        onnx.helper.set_model_props(graph, card.as_metadata())
        with new_file(target, overwrite) as draft:
            onnx.save(graph, draft, "protobuf")
    return paths
