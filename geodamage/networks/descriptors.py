"""Short descriptions of a building, from which a few labels can teach a correction."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from .quantization import rounded

__all__ = ["COLOUR_FEATURES", "Components", "colour_features"]

COLOUR_FEATURES = 20


def colour_features(chips: torch.Tensor) -> torch.Tensor:
    """Return the mean and spread of colour and roughness, on the building and around it."""
    small = F.avg_pool2d(chips[:, :4].float(), 2)
    grey = small[:, :3].mean(1, keepdim=True)
    tints = [small[:, 0:1] - small[:, 1:2], small[:, 2:3] - small[:, 1:2]]
    roughness = [(grey - F.avg_pool2d(grey, side, 1, side // 2, False, False)) for side in (3, 7)]
    values = torch.cat([grey, *tints, *(detail.abs() for detail in roughness)], 1).flatten(2)
    cover = small[:, 3:4].flatten(2)
    features = []
    for weight in (cover + 1e-4, 1.001 - cover):
        weight = weight / weight.sum(2, keepdim=True)
        mean = (values * weight).sum(2, keepdim=True)
        variance = ((values - mean).square() * weight).sum(2)
        features += [mean[:, :, 0], (variance + 1e-4).log()]
    return torch.cat(features, 1)


class Components(nn.Module):
    """The first principal components of some standardised values."""

    centre: torch.Tensor
    gain: torch.Tensor
    axes: torch.Tensor
    sizes: torch.Tensor

    def __init__(self, inputs: int, count: int) -> None:
        super().__init__()
        self.count = count
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("gain", torch.ones(inputs))
        self.register_buffer("axes", torch.zeros(count, inputs))
        self.register_buffer("sizes", torch.ones(count))

    def fit(self, values: torch.Tensor) -> None:
        """Fit to (n, inputs) values. The first component gets a spread of 1, the others less."""
        self.centre.copy_(values.mean(0))
        self.gain.copy_(1 / values.std(0, correction=0).clamp(min=1e-3))
        rank = min(self.count, *values.shape)
        _, spreads, axes = torch.svd_lowrank((values - self.centre) * self.gain, rank, niter=4)
        spreads = (spreads / len(values) ** 0.5).clamp(min=1e-2)
        self.axes[:rank] = torch.from_numpy(rounded(axes.T.cpu().numpy()))
        self.sizes[:rank] = (spreads * spreads[0]).sqrt()

    def novelty(self, values: torch.Tensor) -> torch.Tensor:
        """Return (n, 1): the log of the mean square that the components leave unexplained."""
        standard = (values - self.centre) * self.gain
        explained = F.linear(standard, self.axes).square().sum(1, keepdim=True)
        rest = (standard.square().sum(1, keepdim=True) - explained) / standard.shape[1]
        return rest.clamp(min=1e-4).log()

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return F.linear((values - self.centre) * self.gain, self.axes) / self.sizes
