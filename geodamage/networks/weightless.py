"""Fills a weightless ONNX graph, whose inputs after the first are named after a model's tensors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid, tensor_dtype_to_np_dtype

from .quantization import LEVELS, STEPS

__all__ = ["filled"]

_CONSTANTS: dict[str, np.ndarray] = {
    "int8.step": np.array(1 / LEVELS, np.float32),
    "int8.zero": np.array(128, np.uint8),
    "int8.last_axis": np.array([-1]),
}


def filled(graph: bytes, stored: Mapping[str, np.ndarray]) -> bytes:
    """Return a graph with its weights in place. Those stored in 8 bits are multiplied as integers.

    Raise `KeyError` if the graph needs a tensor that is missing, or has another shape.
    """
    model = onnx.load_from_string(graph)
    slots = {slot.name: slot.type.tensor_type for slot in model.graph.input[1:]}
    for name, slot in slots.items():
        if stored[name].shape != tuple(side.dim_value for side in slot.shape.dim):
            raise KeyError(name)
    tensors = _use_integers(model, stored)
    used = {name for node in model.graph.node for name in node.input}
    for name, slot in slots.items():
        if name in used:
            weight = stored[name] * stored[name + STEPS] if name + STEPS in stored else stored[name]
            tensors[name] = weight.astype(tensor_dtype_to_np_dtype(slot.elem_type), copy=False)
    del model.graph.input[1:]
    for name, tensor in tensors.items():
        model.graph.initializer.add().CopyFrom(onnx.numpy_helper.from_array(tensor, name))
    return bytes(model.SerializeToString())


def _use_integers(
    model: onnx.ModelProto, stored: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Rewrite the products with 8-bit matrices, and return the tensors that they now need."""
    matrices = {
        node.output[0]: node.input[0]
        for node in model.graph.node
        if node.op_type == "Transpose" and node.input[0] + STEPS in stored
    }
    tensors: dict[str, np.ndarray] = {}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            name = matrices[node.input[1]]
            tensors[f"{name}.levels"] = stored[name].T
            tensors[name + STEPS] = stored[name + STEPS][:, 0]
            nodes += _integer_product(node.input[0], name, node.output[0])
        else:
            nodes.append(node)
    if not tensors:
        return {}
    unused = set(matrices) - {name for node in nodes for name in node.input}
    del model.graph.node[:]
    model.graph.node.extend(node for node in nodes if node.output[0] not in unused)
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    return tensors | _CONSTANTS


def _integer_product(rows: str, matrix: str, output: str) -> list[onnx.NodeProto]:
    """Return nodes that scale each row on its own, so that no batch can change another's answer.

    ONNX Runtime's own dynamic quantisation shares one scale over a whole batch.
    """
    size, peak, unit, levels, product = (
        f"{output}.{name}" for name in ("size", "peak", "unit", "levels", "product")
    )
    return [
        make_node("Abs", [rows], [size]),
        make_node("ReduceMax", [size, "int8.last_axis"], [peak]),
        make_node("Div", [rows, peak], [unit]),
        make_node("QuantizeLinear", [unit, "int8.step", "int8.zero"], [levels]),
        make_node(
            "MatMulIntegerToFloat",
            [levels, f"{matrix}.levels", "int8.step", matrix + STEPS, "int8.zero"],
            [product],
            domain="com.microsoft",
        ),
        make_node("Mul", [product, peak], [output]),
    ]
