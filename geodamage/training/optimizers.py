"""The optimizers that a recipe may name."""

from __future__ import annotations

from typing import Any

import torch

from ..networks.devices import has_bfloat16
from .recipes import Recipe

__all__ = ["make_optimizer"]

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Return the matrix with all its singular values brought close to 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    if matrix.is_cpu and has_bfloat16():
        matrix = matrix.bfloat16()
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for hidden layers' weights, and AdamW for the rest.

    torch's own Muon takes no convolution kernels.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None or weight.ndim < 2 or min(weight.shape[:2]) < 16:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
            momentum = state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = _orthogonal(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            # This size of step suits the same learning rate as AdamW's.
            size = 0.2 * group["lr"] * max(update.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=size)
            weight.grad = None
        return super().step(closure)


def make_optimizer(network: torch.nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Return the optimizer that a recipe names, over all of a network's weights."""
    if recipe.optimizer == "muon":
        return Muon(network.parameters(), recipe.lr, weight_decay=recipe.weight_decay)
    kind = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return kind(network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True)
