"""Picks the fastest way to run a model. On a CPU that is ONNX Runtime, which needs no torch."""

from __future__ import annotations

import ctypes
import hashlib
import platform
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
import platformdirs

from .. import __version__
from ..errors import OutputError
from ..files import new_file
from .modelfile import Model
from .onnx_runtime import OnnxRuntime

__all__ = ["Runtime", "device_for", "features_runtime", "runtime_for", "runtime_name", "tempered"]

_loaded: dict[tuple[str, str, str, bool], Runtime] = {}
_lock = threading.Lock()
_DIGEST = 32


class Runtime(Protocol):
    """Turns uint8 (n, h, w, channels) into probabilities. Safe to call from several threads."""

    name: str
    batch_pixels: int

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
    """Return `cpu`, or the name of the accelerator that `name` stands for on this machine."""
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return "cpu"
    from .devices import resolve_devices

    kind = resolve_devices(name)[0].type
    return kind if name == "auto" else name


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
            graph = _cached_graph(model, basis, features) if device == "cpu" else b""
            if graph:
                _loaded[key] = OnnxRuntime(graph)
            else:
                from .devices import TorchRuntime, resolve_devices

                devices = resolve_devices(device)
                _loaded[key] = TorchRuntime(model.network(), devices, features=features)
        return _loaded[key]


def _cached_graph(model: Model, basis: str, features: bool = False) -> bytes:
    """Return the model's ONNX graph, exported on first use, or nothing if it cannot be."""
    path = Path(
        platformdirs.user_cache_dir("geodamage"),
        f"{model.sha256[:32]}-{basis}{'-features' * features}-{__version__}.graph",
    )
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return stored[_DIGEST:]
    from .export import to_onnx

    graph = to_onnx(
        model.network(),
        model.card.input_shape(basis),
        model.card.kind == "segment",
        features=features,
    )
    with suppress(OutputError), new_file(path) as draft:
        draft.write_bytes(hashlib.sha256(graph).digest() + graph)
    return graph


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Return (n, classes) probabilities as if their logits were divided by `temperature`."""
    powers = probabilities.astype(np.float64).clip(1e-30) ** (1 / temperature)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
