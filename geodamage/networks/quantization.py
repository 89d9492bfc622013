"""Weights in 8 bits: rounding them, storing them, and running them as integers in ONNX Runtime.

A rounded layer is an ordinary float layer whose weights are whole multiples of one step for each
output. So every device runs the same weights, and the file and the graph can both tell such a
layer by its values.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

__all__ = ["as_integers", "in_int8", "packed", "rounded", "unpacked"]

_LEVELS = 127
_STEPS = ".steps"
"""The ending of the name under which a file keeps an integer tensor's steps."""
_SMALLEST_LAYER = 2**16


def _steps(weight: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(weight).max(axis=1, keepdims=True).clip(1e-12) / _LEVELS)


def rounded(weight: np.ndarray) -> np.ndarray:
    """Return an (outputs, inputs) matrix with each row rounded to 255 levels."""
    steps = _steps(weight)
    return np.asarray(np.round(weight / steps) * steps)


def as_integers(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a large rounded matrix as int8 and each row's step, or None for any other tensor."""
    if weight.ndim != 2 or weight.size < _SMALLEST_LAYER or weight.dtype != np.float32:
        return None
    steps = _steps(weight)
    levels = weight / steps
    if np.abs(levels - levels.round()).max() > 1e-3:
        return None
    return levels.round().astype(np.int8), steps


def packed(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return weights as a file stores them, with each rounded matrix in a quarter of the space."""
    stored = dict(weights)
    for name, weight in weights.items():
        if integers := as_integers(weight):
            stored[name], stored[name + _STEPS] = integers
    return stored


def unpacked(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the weights that `packed` was given."""
    weights = dict(stored)
    for name in stored:
        if name + _STEPS in stored:
            weights[name] = stored[name] * weights.pop(name + _STEPS)
    return weights


def in_int8(graph: bytes) -> bytes:
    """Return an ONNX graph in which products with rounded matrices are taken in integers."""
    import onnx

    model = onnx.load_from_string(graph)
    uses = Counter(name for node in model.graph.node for name in node.input)
    weights = {tensor.name: tensor for tensor in model.graph.initializer if uses[tensor.name] == 1}
    nodes: list[Any] = []
    for node in model.graph.node:
        matrix = weights.get(node.input[1]) if node.op_type == "MatMul" else None
        integers = matrix and as_integers(onnx.numpy_helper.to_array(matrix).T)
        if not matrix or not integers:
            nodes.append(node)
            continue
        levels, steps = integers
        matrix.CopyFrom(onnx.numpy_helper.from_array(levels.T, matrix.name))
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(steps[:, 0], matrix.name + _STEPS)
        )
        nodes += _integer_product(node.input[0], matrix.name, node.output[0])
    if len(nodes) == len(model.graph.node):
        return graph
    constants = {
        "int8.step": np.array(1 / _LEVELS, np.float32),
        "int8.zero": np.array(128, np.uint8),
        "int8.last_axis": np.array([-1]),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    model.graph.ClearField("node")
    model.graph.ClearField("value_info")
    model.graph.node.extend(nodes)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return bytes(model.SerializeToString())


def _integer_product(rows: str, matrix: str, output: str) -> list[Any]:
    """Return nodes that scale each row on its own, so that no batch can change another's answer.

    ONNX Runtime's own dynamic quantisation shares one scale over a whole batch.
    """
    from onnx.helper import make_node

    size, peak, unit, levels, product = (
        f"{output}.{name}" for name in ("size", "peak", "unit", "levels", "product")
    )
    scale = ["int8.step", "int8.zero"]
    return [
        make_node("Abs", [rows], [size]),
        make_node("ReduceMax", [size, "int8.last_axis"], [peak]),
        make_node("Div", [rows, peak], [unit]),
        make_node("QuantizeLinear", [unit, *scale], [levels]),
        make_node(
            "MatMulIntegerToFloat",
            [levels, matrix, "int8.step", matrix + _STEPS, "int8.zero"],
            [product],
            domain="com.microsoft",
        ),
        make_node("Mul", [product, peak], [output]),
    ]
