"""Grad-CAM: where in a chip the evidence for a class lies."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..errors import ModelError
from .blended_grader import BlendedGrader

__all__ = ["grad_cam"]


def _encoder_rims(body: Any) -> dict[torch.nn.Module, int]:
    """Return a network's encoders, each with the width of the chip's rim that it does not see."""
    if isinstance(body, BlendedGrader):
        return body.encoder_rims()
    if not hasattr(body, "encoder"):
        raise ModelError(
            "This model has no feature maps for Grad-CAM; explain a convolutional one."
        )
    return {body.encoder: 0}


def grad_cam(network: Any, chip: np.ndarray, target: int, classes: int) -> np.ndarray:
    """Return (dates, h, w) heat from 0 to 1, the later date first, on one scale for both.

    The score explained is the class's logit less the mean of the classes' logits. Each cell keeps
    its own gradient, so a head that pools under the outline does not light up the neighbours.
    After plain average pooling, that is Grad-CAM exactly.
    """
    encoders = _encoder_rims(network.body)
    levels: list[torch.Tensor] = []
    rims: list[int] = []

    def keep(encoder: Any, _inputs: Any, output: Any) -> Any:
        # Copies cut each level loose, so that its gradient is the head's alone.
        outputs = output if isinstance(output, list) else [output]
        copies = [level.detach().requires_grad_() for level in outputs]
        levels.extend(copies)
        rims.extend([encoders[encoder]] * len(copies))
        return copies if isinstance(output, list) else copies[0]

    with ExitStack() as hooks, torch.enable_grad():
        for encoder in encoders:
            hooks.enter_context(encoder.register_forward_hook(keep))
        logits = network(torch.from_numpy(chip[None]).to(next(network.parameters()).device))[0]
        gradients = torch.autograd.grad(logits[target] - logits[:classes].mean(), levels)
    maps = []
    for gradient, level, rim in zip(gradients, levels, rims, strict=True):
        evidence = (gradient * level).sum(1, keepdim=True) * gradient[0, 0].numel()
        seen = F.interpolate(evidence, [side - 2 * rim for side in chip.shape[:2]], mode="bilinear")
        maps.append(F.pad(seen, [rim] * 4))
    heat = torch.stack(maps).sum(0)[:, 0].relu().detach().cpu().numpy()
    return np.asarray(heat / max(heat.max(), 1e-12))
