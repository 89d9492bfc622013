"""Networks that give logits for every pixel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from .encoders import conv, pyramid

__all__ = ["LightUNet", "RefineNet", "Torchvision", "from_smp"]

_STRIDES = (4, 8, 16, 32)


def _double(features: torch.Tensor, factor: int = 2) -> torch.Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear")


class LightUNet(nn.Module):
    """A U-Net made for CPUs: its decoder stops at a quarter of the resolution.

    With `both_ways`, the trained network also looks at each image turned upside down, and averages
    the two. That costs twice the time, and makes outlines depend less on how a file was resampled.
    """

    def __init__(
        self,
        classes: int,
        pretrained: bool,
        encoder: str,
        widths: Sequence[int] = (32, 64, 96, 128),
        both_ways: bool = False,
    ) -> None:
        super().__init__()
        self.both_ways = both_ways
        self.encoder, channels = pyramid(encoder, pretrained, _STRIDES)
        self.lateral = nn.ModuleList(conv(c, w, 1) for c, w in zip(channels, widths, strict=True))
        self.narrow = nn.ModuleList(conv(w, v, 1) for v, w in pairwise(widths))
        self.mix = nn.ModuleList(nn.Sequential(conv(w, w), conv(w, w)) for w in widths[:-1])
        self.head = nn.Conv2d(widths[0], classes * 4, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits = self._at_half_size(image)
        if self.both_ways and not self.training:
            logits = (logits + self._at_half_size(image.flip(2, 3)).flip(2, 3)) / 2
        return _double(logits)

    def _at_half_size(self, image: torch.Tensor) -> torch.Tensor:
        levels = [
            side(level) for side, level in zip(self.lateral, self.encoder(image), strict=True)
        ]
        features = levels.pop()
        for index in reversed(range(len(levels))):
            above = F.interpolate(self.narrow[index](features), scale_factor=2)
            features = self.mix[index](levels[index] + above)
        return F.pixel_shuffle(self.head(features), 2)


class _ResidualUnit(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(nn.ReLU(), first, nn.ReLU(), second)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + super().forward(features)


class _RefineBlock(nn.Module):
    """Residual units, fusion with the coarser path, chained residual pooling, an output unit."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.adapt = nn.Sequential(
            conv(inputs, width),
            _ResidualUnit(width),
            _ResidualUnit(width),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.coarse = nn.Conv2d(width, width, 3, padding=1)
        self.pools = nn.ModuleList(
            nn.Sequential(nn.MaxPool2d(5, 1, 2), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(2)
        )
        self.out = _ResidualUnit(width)

    def forward(self, level: torch.Tensor, coarser: torch.Tensor | None) -> torch.Tensor:
        features = self.adapt(level)
        if coarser is not None:
            features = features + _double(self.coarse(coarser))
        features = pooled = features.relu()
        for pool in self.pools:
            pooled = pool(pooled)
            features = features + pooled
        refined: torch.Tensor = self.out(features)
        return refined


class RefineNet(nn.Module):
    """The four-cascade RefineNet of Lin et al. 2017."""

    def __init__(self, classes: int, pretrained: bool, encoder: str, width: int = 256) -> None:
        super().__init__()
        self.encoder, channels = pyramid(encoder, pretrained, _STRIDES)
        self.blocks = nn.ModuleList(_RefineBlock(inputs, width) for inputs in reversed(channels))
        self.head = nn.Sequential(
            _ResidualUnit(width), _ResidualUnit(width), nn.Conv2d(width, classes, 1)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = None
        for block, level in zip(self.blocks, reversed(self.encoder(image)), strict=True):
            features = block(level, features)
        return _double(self.head(features), 4)


def from_smp(classes: int, pretrained: bool, decoder: str, encoder: str) -> nn.Module:
    """Build any network of segmentation-models-pytorch."""
    import segmentation_models_pytorch as smp

    weights = (encoder.startswith("tu-") or "imagenet") if pretrained else None
    network: nn.Module = smp.create_model(decoder, encoder, weights, classes=classes)
    return network


class Torchvision(nn.Module):
    """Any segmentation network of torchvision."""

    def __init__(self, classes: int, pretrained: bool, name: str) -> None:
        from torchvision.models import get_model

        super().__init__()
        self.model = get_model(
            name, num_classes=classes, weights_backbone="DEFAULT" if pretrained else None
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(image)["out"]
        return logits
