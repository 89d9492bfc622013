"""Grad-CAM: where in a chip the evidence for a class lies."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..errors import ModelError

__all__ = ["grad_cam"]


def grad_cam(network: Any, chip: np.ndarray, target: int, classes: int) -> np.ndarray:
    """Return (dates, h, w) heat from 0 to 1, the later date first, on one scale for both.

    The score explained is the class's logit less the mean of the classes' logits. Each cell keeps
    its own gradient, so a head that pools under the outline does not light up the neighbours.
    After plain average pooling, that is Grad-CAM exactly.
    """
    encoder = getattr(network.body, "encoder", None)
    if encoder is None:
        raise ModelError(
            "This model has no feature maps for Grad-CAM; explain a convolutional one."
        )
    levels: list[torch.Tensor] = []

    def keep(_module: Any, _inputs: Any, output: Any) -> Any:
        # Copies cut each level loose, so that its gradient is the head's alone.
        levels.extend(
            level.detach().requires_grad_()
            for level in (output if isinstance(output, list) else [output])
        )
        return levels if isinstance(output, list) else levels[0]

    with encoder.register_forward_hook(keep), torch.enable_grad():
        logits = network(torch.from_numpy(chip[None]).to(next(network.parameters()).device))[0]
        gradients = torch.autograd.grad(logits[target] - logits[:classes].mean(), levels)
    maps = [
        F.interpolate(
            (g * level).sum(1, keepdim=True) * g[0, 0].numel(),
            chip.shape[:2],
            mode="bilinear",
        )
        for g, level in zip(gradients, levels, strict=True)
    ]
    heat = torch.stack(maps).sum(0)[:, 0].relu().detach().cpu().numpy()
    return np.asarray(heat / max(heat.max(), 1e-12))
