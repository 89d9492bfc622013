"""Fires rolled forward by a trained model, one long step at a time. This module needs torch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch

from ..errors import ModelError
from ..networks import Model
from ..networks.devices import resolve_devices
from .automaton import NEVER, Conditions, in_hours
from .ensemble import Run
from .sequences import reduced

__all__ = ["ensemble", "interval_of", "roll_out"]

_BATCH = 32


def roll_out(
    network: Any, history: np.ndarray, steps: int, seed: int, sampler_steps: int
) -> np.ndarray:
    """Continue (n, t, h, w) burnt masks, and return (n, steps, h, w) values from 0 to 1.

    A diffusion model gives one sample for each; a deterministic one gives its probabilities.
    Burnt ground stays burnt.
    """
    device = next(network.parameters()).device
    generator = torch.Generator().manual_seed(seed)
    results = []
    with torch.inference_mode():
        for start in range(0, len(history), _BATCH):
            frames = torch.tensor(
                history[start : start + _BATCH], dtype=torch.float32, device=device
            )
            for _ in range(steps):
                following = network.body.advance((frames >= 0.5).float(), generator, sampler_steps)
                frames = torch.cat([frames, torch.maximum(following, frames[:, -1:])], 1)
            results.append(frames[:, -steps:].cpu().numpy())
    return np.concatenate(results)


def interval_of(model: Model) -> float:
    """Return the hours of a learned model's step, if it can make scenarios at all."""
    network = model.card.network
    if model.card.kind != "spread" or network["architecture"] != "diffusion":
        raise ModelError(
            f"{model.path.name} is not a diffusion model of fire; "
            "train one with the fire-diffusion recipe."
        )
    if not network["scenario"]:
        raise ModelError(
            f"{model.path.name} learnt fires that have no place on a map, so it only serves "
            "evaluate; train a model on the output of spread --sequences."
        )
    return float(network["scenario"]["interval"])


def ensemble(
    conditions: Conditions,
    model: Model,
    ignition: np.ndarray,
    runs: int,
    sampler_steps: int,
    device: str,
) -> Iterator[Run]:
    """Yield a diffusion model's samples of a fire, in the very conditions that it learnt."""
    interval = interval_of(model)
    for name, value in conditions.about().items():
        if value != model.card.network["scenario"][name]:
            raise ModelError(
                f"{model.path.name} was trained with another {name}; "
                "give the inputs that made its sequences, or train again."
            )
    start = reduced(ignition, ignition)
    frames = roll_out(
        model.network().to(resolve_devices(device)[0]),
        np.broadcast_to(start, (runs, 1, *start.shape)),
        len(conditions.hours),
        conditions.seed,
        sampler_steps,
    )
    for burnt in frames > 0:
        coarse = np.where(burnt[-1], burnt.argmax(axis=0) + 1, NEVER).astype(np.uint16)
        steps = cv2.resize(coarse, ignition.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        steps[~conditions.landscape.burnable] = NEVER
        steps[ignition] = 0
        yield Run(in_hours(steps, interval))
