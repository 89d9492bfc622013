"""A model is one safetensors file: weights, and a card in its metadata. Nothing in it is code."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from ..errors import ModelError
from ..versions import require_readable
from .card import FORMAT, Card
from .quantization import packed, unpacked

if TYPE_CHECKING:
    import torch

__all__ = ["Model", "bundled_models", "load_model", "serialize"]

_BUNDLED = Path(__file__).parent.parent / "models"


@dataclass
class Model:
    """A model file, with its card read and its weights left on disk."""

    path: Path
    card: Card

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def is_bundled(self) -> bool:
        return self.path.parent == _BUNDLED.resolve()

    def summary(self) -> str:
        """Return the card as `geodamage models` prints it."""
        card = self.card
        facts = {
            "task": f"{card.task} ({card.kind}): {', '.join(card.classes)}",
            "error": card.accuracy,
            "pixels": f"{card.gsd:g} m; valid up to {card.gsd_range[1]:g} m",
            "data": card.data or "not stated",
            "terms": card.terms or "not stated",
            "scores": "on test places that it never saw" if card.scores else "none measured",
        }
        lines = [f"{card.name} ({self.path.stat().st_size / 1e6:.1f} MB)"]
        lines += [f"  {name:<8}{text}" for name, text in facts.items() if text]
        lines += [f"          {value:.3f}  {name}" for name, value in card.scores.items()]
        return "\n".join(lines)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write an ONNX graph for each basis, the second with `-pre-post` in its name."""
        from .export import export_model  # imports torch

        return export_model(self.card, self.network(), Path(path), overwrite)

    def network(self) -> torch.nn.Module:
        """Build the network with its weights, ready for inference."""
        import torch

        from .architectures import build

        if self.card.network.get("architecture") == "onnx":
            raise ModelError(
                f"{self.path.name} was converted from an ONNX graph, so it runs only in infer and "
                "evaluate; use a model with PyTorch weights here."
            )
        network = build(self.card, pretrained=False)
        weights = unpacked(load_file(self.path))
        try:
            network.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
        except RuntimeError:
            raise ModelError(
                f"The weights in {self.path} do not fit its architecture; train or fetch it again."
            ) from None
        return network.eval()


def bundled_models() -> list[str]:
    """Return the names of the models inside the package."""
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors"))


def load_model(name: str | os.PathLike[str] | Model) -> Model:
    """Open a model and read its card. No code in the file is run.

    Args:
        name: The name of a bundled model, the path of a model file, or a model that is open.

    Returns:
        The model. Its `card` says what it does, what it was trained on and how it scored.

    Raises:
        ModelError: There is no such model, or the file is not one that this version can open.

    Example:
        >>> geodamage.load_model("damage").card.classes
        ['no-damage', 'minor-damage', 'major-damage', 'destroyed']
    """
    if isinstance(name, Model):
        return name
    path = _BUNDLED / f"{name}.safetensors" if name in bundled_models() else Path(name)
    if not path.exists():
        raise ModelError(
            f"No model {name}; give the path of a .safetensors file, or one of: "
            f"{', '.join(bundled_models())}."
        )
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})["geodamage"])
        require_readable(path, fields.pop("format"), FORMAT, ModelError)
        return Model(path.resolve(), Card(**fields))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise ModelError(
            f"{path} is not a geodamage model; give a .safetensors file made by geodamage train. "
            "If it is an ONNX graph or a PyTorch checkpoint, use geodamage convert first."
        ) from None


def serialize(card: Card, weights: dict[str, torch.Tensor]) -> bytes:
    """Return a model file's bytes, with kernels in half precision and rounded layers in 8 bits."""
    arrays = {
        key: (value.half() if value.ndim == 4 else value).detach().cpu().numpy()
        for key, value in weights.items()
    }
    stored = {key: np.array(value, order="C") for key, value in packed(arrays).items()}
    return save(stored, card.as_metadata())
