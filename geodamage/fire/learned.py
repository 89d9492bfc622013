"""Fires rolled forward by a trained model, one long step at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

__all__ = ["FEW_STEPS", "roll_out"]

FEW_STEPS = 10
_BATCH = 32


def roll_out(
    network: Any, history: np.ndarray, steps: int, seed: int, sampler_steps: int = FEW_STEPS
) -> np.ndarray:
    """Continue (n, t, h, w) burnt masks, and return (n, steps, h, w) values from 0 to 1.

    A diffusion model gives one sample for each; a deterministic one gives its probabilities.
    Burnt ground stays burnt.
    """
    device, generator, results = (
        next(network.parameters()).device,
        torch.Generator().manual_seed(seed),
        [],
    )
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
