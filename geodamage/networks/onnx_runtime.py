"""Runs an ONNX graph on the CPU, without torch."""

from __future__ import annotations

import numpy as np
import onnxruntime

__all__ = ["OnnxRuntime"]


class OnnxRuntime:
    """Runs a graph on the calling thread alone: one core a block beats sharing cores in a layer."""

    name = "onnxruntime cpu"
    batch_pixels = 2**16

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(
            graph, options, providers=["CPUExecutionProvider"]
        )

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = max(self.batch_pixels // (batch.shape[1] * batch.shape[2]), 1)
        parts = [
            self._session.run(None, {"pixels": batch[i : i + size]})[0]
            for i in range(0, len(batch), size)
        ]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)
