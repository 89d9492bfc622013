"""Runs an ONNX graph on the CPU, without torch."""

from __future__ import annotations

import numpy as np
import onnxruntime

from .answers import require_numbers

__all__ = ["OnnxRuntime", "open_session"]

_BATCH_PIXELS = 2**16
"""Larger batches are slower, as they outgrow a core's cache."""


def open_session(graph: bytes) -> onnxruntime.InferenceSession:
    """Load a graph to run on the calling thread alone, which beats sharing cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntime:
    """Runs one of our own graphs, which take uint8 `pixels`."""

    name = "onnxruntime cpu"

    def __init__(self, graph: bytes) -> None:
        self._session = open_session(graph)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = max(_BATCH_PIXELS // (batch.shape[1] * batch.shape[2]), 1)
        parts = [
            self._session.run(None, {"pixels": batch[start : start + size]})[0]
            for start in range(0, len(batch), size)
        ]
        return require_numbers(parts[0] if len(parts) == 1 else np.concatenate(parts))
