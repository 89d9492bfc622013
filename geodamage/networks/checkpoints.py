"""Reads PyTorch weights from a checkpoint or a saved folder, without running any code in them."""

from __future__ import annotations

import copy
import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from ..errors import ModelError
from .adapters import Scorer
from .answers import ExportError, made_up_pixels
from .converted import is_smp_option, main_output
from .onnx_files import from_graph
from .originals import NORMALISATIONS, Normalisation, Original
from .recognition import recognise
from .tracing import to_onnx

__all__ = ["from_module", "read_checkpoint"]

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin", "model.pth", "best_model.pth")
_WEIGHTS_KEYS = ("model_state_dict", "state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.", "network.")
"""What DataParallel, torch.compile and Lightning put before the names of weights."""
_NUMPY_NUMBERS: list[Any] = [
    np.float64(0).__reduce__()[0],
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")),
]
"""Checkpoints often hold a best score as a NumPy number. Loading these runs no foreign code."""


class _Scores(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return main_output(self.module(image))


def _scorer(module: torch.nn.Module) -> Scorer:
    @torch.no_grad()
    def score(image: np.ndarray) -> np.ndarray:
        return main_output(module(torch.from_numpy(image)[None]))[0].numpy()

    return score


def from_module(module: torch.nn.Module, size: int) -> Original:
    """Turn a module into a graph, as a model file cannot hold its code."""
    name = type(module).__name__
    module = copy.deepcopy(module).float().cpu().eval()
    example = made_up_pixels((1, size, size, 3)).transpose(0, 3, 1, 2) / np.float32(255)
    try:
        graph = to_onnx(_Scores(module), np.ascontiguousarray(example), axes=[])
    except ExportError as error:
        raise ModelError(
            f"{name} cannot be stored as a graph for {size} x {size} RGB pixels ({error}); "
            "check size, or run it with geodamage.segment."
        ) from error
    original = from_graph(graph, name)
    original.scorer = _scorer(module)
    return original


def read_checkpoint(path: Path, architecture: str | None, encoder: str | None) -> Original:
    """Read a file of weights, or a folder that smp, timm or geoai saved."""
    file = _weights_file(path) if path.is_dir() else path
    stored = _load(file)
    facts = {**stored, **stored.get("hyper_parameters", {})}
    if file.name in _WEIGHTS_FILES:
        facts |= _read_json(file.with_name("config.json"))
    weights = next(
        (stored[key] for key in _WEIGHTS_KEYS if isinstance(stored.get(key), Mapping)), stored
    )
    weights = {key: value for key, value in weights.items() if isinstance(value, torch.Tensor)}
    if not weights:
        raise ModelError(f"{file} holds no weights; give a checkpoint with a model's state_dict.")
    stated = facts.get("_model_class") or facts.get("architecture") or facts.get("arch")
    design, network, outputs = recognise(
        _unwrapped(weights),
        path.name,
        architecture or stated,
        encoder or facts.get("encoder_name"),
        {key: value for key, value in facts.items() if is_smp_option(str(key))},
    )
    sides = facts.get("pretrained_cfg", {}).get("input_size")
    labels = facts.get("label_names")
    return Original(
        path.name,
        _scorer(network),
        network={"architecture": "converted", **asdict(design), "outputs": outputs},
        tensors={
            f"body.model.{k}": v.contiguous().numpy() for k, v in network.state_dict().items()
        },
        normalisation=_normalisation(file, facts, weights),
        classes=labels if isinstance(labels, list) else None,
        size=sides[-1] if sides else None,
    )


def _weights_file(folder: Path) -> Path:
    for name in _WEIGHTS_FILES:
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"{folder} holds none of {', '.join(_WEIGHTS_FILES)}; name the file itself.")


def _load(file: Path) -> Mapping[str, Any]:
    try:
        if file.suffix.lower() == ".safetensors":
            return load_file(file)
        with (
            warnings.catch_warnings(action="ignore"),
            torch.serialization.safe_globals(_NUMPY_NUMBERS),
        ):
            stored = torch.load(file, "cpu", weights_only=True)
    except Exception:  # pickle, zipfile, torch and safetensors each have errors of their own.
        stored = None
    if not isinstance(stored, Mapping):
        raise ModelError(
            f"{file} is damaged, or holds code as well as weights, and code is never run; fetch "
            "it again, or save it with torch.save(model.state_dict(), ...) or as ONNX."
        )
    return stored


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise ModelError(f"{path} is not valid JSON; fetch it again.") from None


def _unwrapped(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the network's own weights. A wrapper may hold a few others, such as a loss's."""
    for prefix in _WRAPPERS:
        inner = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        if len(inner) > len(weights) / 2:
            return _unwrapped(inner)
    return weights


def _normalisation(
    file: Path, facts: dict[str, Any], weights: dict[str, torch.Tensor]
) -> Normalisation | None:
    """Return how the network's input was scaled, if the files say."""
    if "mean" in weights and "std" in weights:
        return weights["mean"].flatten().tolist(), weights["std"].flatten().tolist()
    transforms = _read_json(file.with_name("albumentations_config_eval.json"))
    for table in _tables([facts.get("pretrained_cfg"), transforms]):
        if "mean" in table and "std" in table:
            scale = table.get("max_pixel_value", 255) / 255
            mean, std = (np.broadcast_to(table[key], 3) * scale for key in ("mean", "std"))
            return mean.tolist(), std.tolist()
    is_from_geoai = {"architecture", "encoder_name", "num_channels"} <= facts.keys()
    return NORMALISATIONS["0-1"] if is_from_geoai else None


def _tables(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dictionary within a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _tables(part)
