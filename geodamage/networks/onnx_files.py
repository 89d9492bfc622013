"""Reads someone else's ONNX graph, with the metadata of the Deepness plugin or of geodamage."""

from __future__ import annotations

import ast
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import ModelError
from .adapters import ForeignGraph
from .answers import first_line
from .originals import NORMALISATIONS, Original

__all__ = ["from_graph", "read_onnx"]

_RESHAPING = {
    "Cast",
    "Flatten",
    "Identity",
    "Reshape",
    "Resize",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_LINEAR = {"Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"}


def read_onnx(path: Path) -> Original:
    """Read an ONNX file, with any weights that lie in a file beside it."""
    try:
        graph = onnx.load(path, "protobuf").SerializeToString()
    except Exception as error:  # protobuf and onnx have errors of their own.
        raise ModelError(
            f"{path} cannot be read as ONNX ({first_line(error)}); fetch it again, with any "
            "file of weights that belongs beside it."
        ) from None
    original = from_graph(graph, path.name)
    assert isinstance(original.scorer, ForeignGraph)
    try:
        _add_metadata(original, original.scorer.session.get_modelmeta().custom_metadata_map)
    except (ValueError, SyntaxError, TypeError, KeyError, AttributeError) as error:
        raise ModelError(
            f"The metadata in {path} cannot be read ({first_line(error)}); correct or remove it."
        ) from None
    return original


def from_graph(graph: bytes, name: str) -> Original:
    """Return what a graph's inputs and last layer say about it."""
    try:
        scorer = ForeignGraph(graph)
    except Exception as error:  # ONNX Runtime's errors share no class.
        raise ModelError(
            f"ONNX Runtime cannot load {name} ({first_line(error)}); export it again with "
            "standard operators."
        ) from None
    if len(scorer.session.get_inputs()) != 1 or len(scorer.shape) != 4:
        raise ModelError(f"{name} does not take one batch of images; give a graph that does.")
    _, bands, height, width = scorer.shape
    if bands not in (3, None):
        raise ModelError(f"{name} takes {bands} bands; give a model of red, green and blue.")
    if height != width:
        raise ModelError(f"{name} takes {width} x {height} pixels; export it for a square.")
    return Original(
        name,
        scorer,
        network={"architecture": "onnx"},
        tensors={"graph": np.frombuffer(graph, np.uint8)},
        normalisation=NORMALISATIONS["0-255" if scorer.dtype == np.uint8 else "0-1"],
        size=height,
        is_fixed_size=height is not None,
        may_give_probabilities=_last_layer(onnx.load_from_string(graph).graph) not in _LINEAR,
    )


def _last_layer(graph: onnx.GraphProto) -> str:
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(graph.output[0].name)
    while node is not None and node.op_type in _RESHAPING:
        node = makers.get(node.input[0])
    return node.op_type if node is not None else ""


def _add_metadata(original: Original, metadata: dict[str, str]) -> None:
    def value(*keys: str) -> Any:
        # Deepness writes JSON. Some exporters write Python's own notation, with single quotes.
        return next((ast.literal_eval(metadata[key]) for key in keys if key in metadata), None)

    if "geodamage" in metadata:
        card = json.loads(metadata["geodamage"])
        original.task = card["task"]
        original.classes = card["classes"]
        original.gsd = card["gsd"]
        return
    model_type = metadata.get("model_type", "segmentor").strip("\"' ").lower()
    if model_type in ("detector", "regressor", "superresolution", "recognition"):
        raise ModelError(f"{original.name} is a {model_type}; give a segmenter or a classifier.")
    if names := value("class_names", "names"):
        if isinstance(names, list) and isinstance(names[0], dict):
            names = names[0]  # There is one table for each output.
        if isinstance(names, dict):
            names = [names[number] for number in sorted(names, key=int)]
        original.classes = [str(name) for name in names]
    if centimetres := value("resolution"):
        original.gsd = float(centimetres) / 100
    if (side := value("tile_size", "tiles_size")) and not original.is_fixed_size:
        original.size = int(side)
    mean, std = value("standardization_mean"), value("standardization_std")
    if mean and std:
        original.normalisation = [float(x) for x in mean], [float(x) for x in std]
    if (threshold := value("seg_thresh")) and 0 < float(threshold) < 1:
        original.network["threshold"] = float(threshold)
