"""A model as it came from elsewhere, with all that its file says about it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .adapters import Scorer

__all__ = ["NORMALISATIONS", "Normalisation", "Original"]

Normalisation = tuple[list[float], list[float]]
"""The mean and std of each band, in the model's order of bands, on a scale from 0 to 1."""
NORMALISATIONS: dict[str, Normalisation] = {
    "0-1": ([0.0] * 3, [1.0] * 3),
    "0-255": ([0.0] * 3, [1 / 255] * 3),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
}


@dataclass
class Original:
    """A model from elsewhere. None stands for what its file does not say."""

    name: str
    scorer: Scorer
    """Runs the original."""
    network: dict[str, Any]
    """The start of the card's `network`."""
    tensors: dict[str, np.ndarray] = field(repr=False)
    """What the model file will store."""
    normalisation: Normalisation | None = None
    task: str | None = None
    classes: list[str] | None = None
    gsd: float | None = None
    size: int | None = None
    """The side of its tiles or chips, in pixels."""
    is_fixed_size: bool = False
    may_give_probabilities: bool = False
    """False if its last layer shows that it gives logits, however small they are."""
