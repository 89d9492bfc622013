"""Picks the fastest way to run a model. On a CPU that is ONNX Runtime, which needs no torch."""

from __future__ import annotations

import ctypes
import logging
import platform
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Protocol

import numpy as np
from safetensors.numpy import load_file

from ..workers import worker_count
from . import graphs
from .answers import ExportError, made_up_pixels
from .modelfile import Model
from .onnx_runtime import OnnxRuntime

__all__ = ["Runtime", "device_for", "features_runtime", "runtime_for", "runtime_name", "tempered"]

log = logging.getLogger(__name__)
_loaded: dict[tuple[str, str, str, bool], Runtime] = {}
_lock = threading.Lock()


class Runtime(Protocol):
    """Turns uint8 (n, h, w, channels) into probabilities. Safe to call from several threads."""

    @property
    def name(self) -> str: ...

    def __call__(self, batch: np.ndarray) -> np.ndarray: ...


@cache
def _may_have_gpu() -> bool:
    """Look for a GPU's driver, which takes a moment, where importing torch takes seconds."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    for library in (
        ("nvcuda.dll",) if sys.platform == "win32" else ("libcuda.so.1", "libamdhip64.so")
    ):
        with suppress(OSError):
            return bool(ctypes.CDLL(library))
    return False


def device_for(name: str) -> str:
    """Return `cpu` if that is what `name` stands for on this machine, or else `name` itself."""
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return "cpu"
    from .devices import resolve_devices, traits_of

    return name if traits_of(resolve_devices(name)[0]).is_accelerator else "cpu"


def runtime_for(model: Model, device: str = "auto", basis: str = "post") -> Runtime:
    """Return a model's runtime. A process loads each only once."""
    return _runtime(model, device, basis, features=False)


def features_runtime(model: Model, basis: str, device: str = "cpu") -> Runtime:
    """Return a runtime that gives a grader's logits followed by its features."""
    return _runtime(model, device, basis, features=True)


def runtime_name(model: Model, device: str) -> str | None:
    """Return what has run a model in this process, such as `onnxruntime cpu`, if anything has."""
    wanted = model.sha256, device_for(device)
    names = {runtime.name for key, runtime in _loaded.items() if key[:2] == wanted}
    return ", ".join(sorted(names)) or None


def _runtime(model: Model, device: str, basis: str, features: bool) -> Runtime:
    device = device_for(device)
    key = model.sha256, device, basis, features
    with _lock:
        if key not in _loaded:
            _loaded[key] = _load(model, device, basis, features)
        return _loaded[key]


def _load(model: Model, device: str, basis: str, features: bool) -> Runtime:
    is_graph = model.card.network.get("architecture") == "onnx"
    runtime = _converted_graph(model) if is_graph else _own(model, device, basis, features)
    if model.card.network.get("fixed_size"):
        from .adapters import FixedSize

        return FixedSize(runtime, model.card.tile)
    return runtime


def _converted_graph(model: Model) -> Runtime:
    """Return the runtime of a model that was converted from ONNX. It is always on the CPU."""
    from .adapters import Adapted, ForeignGraph

    graph = ForeignGraph(load_file(model.path)["graph"].tobytes())
    return Adapted(graph, model.card)


def _own(model: Model, device: str, basis: str, features: bool) -> Runtime:
    if device != "cpu":
        from .devices import checked_runtime

        count = 2 if model.card.kind == "segment" else 16
        samples = made_up_pixels((count, *model.card.input_shape(basis)[1:]))
        if runtime := checked_runtime(model.network(), device, samples, features):
            return runtime
    try:
        return OnnxRuntime(graphs.graph_for(model, basis, features))
    except ExportError as error:
        log.warning(
            "%s cannot run in ONNX Runtime (%s), so torch runs it, which is slower.",
            model.path.name,
            error,
        )
    from .devices import CPU, TorchRuntime

    return TorchRuntime(model.network(), [CPU], features, worker_count(None))


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Return (n, classes) probabilities as if their logits were divided by `temperature`."""
    powers = probabilities.astype(np.float64).clip(1e-30) ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
