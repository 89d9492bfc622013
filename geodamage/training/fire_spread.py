"""The spread task: simulated fires to learn from, and ensembles to be scored on."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..datasets.fire_sequences import read_arrays
from ..errors import DatasetError
from ..networks import Card, Model
from ..networks.architectures import build
from .loop import fit
from .recipes import Recipe
from .trainer import checkpoint_of, save_trained

__all__ = ["train_spread"]

_MULTIPLE = 8


class Spreading:
    """Gives the loop its data, loss and score. Whole fires are kept aside for validation."""

    def __init__(self, frames: np.ndarray, share: float) -> None:
        kept = min(max(round(share * len(frames)), 1), 256)
        self.training, self.validation = frames[:-kept], frames[-kept:]
        self.size = len(self.training) * (frames.shape[1] - 1)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(len(self.training), size=count)

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.training[chosen], chosen

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(network.body.loss(inputs.float()))

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        torch.manual_seed(0)
        with torch.no_grad():
            loss = float(
                network.body.loss(torch.tensor(self.validation, dtype=torch.float32, device=device))
            )
        return {"loss": loss, "score": -loss}


def train_spread(
    recipe: Recipe, data: Path, path: Path, device: torch.device, workers: int
) -> Model:
    stored = read_arrays(data, frames=4)
    frames = stored["frames"][: recipe.limit or None]
    if min(frames.shape[:2]) < 2 or frames.shape[2] % _MULTIPLE or frames.shape[3] % _MULTIPLE:
        raise DatasetError(
            f"{data} needs two fires or more, of two frames or more, with sides that are multiples "
            f"of {_MULTIPLE}; make it again."
        )
    network = {**recipe.network, "size": list(frames.shape[2:]), "scenario": stored["about"]}
    card = Card(
        recipe.name,
        recipe.task,
        "spread",
        network,
        ["unburnt", "burnt"],
        ["#000000", "#b0083c"],
        0,
        [0, 0],
        data=recipe.data or data.name,
        terms=recipe.terms,
    )
    torch.manual_seed(recipe.seed)
    module = build(card, pretrained=False)
    key = hashlib.sha256(repr(recipe).encode() + frames.tobytes()).hexdigest()
    history = fit(
        module,
        Spreading(frames, recipe.validation),
        recipe,
        device,
        workers,
        checkpoint_of(path),
        key,
    )
    return save_trained(card, module, recipe, history, path, lambda model: None)
