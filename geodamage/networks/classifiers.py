"""Networks that give logits for a chip.

Input channels 0-2 are the later image, 3 the focus mask, and 4-6, if present, the earlier image.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from .encoders import conv, feature_map, pyramid

__all__ = ["EncoderHead", "Grader", "PcaKnn", "ThreeBlockCNN"]


def _dates(chips: torch.Tensor) -> list[torch.Tensor]:
    return [chips[:, :3]] if chips.shape[1] < 7 else [chips[:, :3], chips[:, 4:]]


def _batched(images: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(images).contiguous(memory_format=torch.channels_last)


def _head(inputs: int, hidden: int, classes: int, dropout: float) -> nn.Sequential:
    layers = [nn.Linear(inputs, hidden), nn.ReLU()] if hidden else []
    return nn.Sequential(*layers, nn.Dropout(dropout), nn.Linear(hidden or inputs, classes))


class Grader(nn.Module):
    """One encoder for both dates, with a head for the later image alone and a head for the pair.

    Features are pooled under the focus mask as well as over the chip, so that the grade is the
    building's own and its surroundings are only context.
    """

    def __init__(
        self,
        classes: int,
        pretrained: bool,
        encoder: str,
        stride: int = 16,
        adapted: bool = False,
        **_: Any,
    ) -> None:
        super().__init__()
        self.strides = (stride // 2, stride)
        self.encoder, channels = pyramid(encoder, pretrained, self.strides)
        width = sum(channels) + channels[1]
        self.norm = nn.BatchNorm1d(width)
        self.post_head = _head(width, 128, classes, 0.3)
        self.pair_head = _head(3 * width, 128, classes, 0.3)
        bases = ("post", "pre-post") if adapted else ()
        self.corrections = nn.ModuleDict({basis: nn.Linear(width, classes) for basis in bases})

    def _features(self, chips: torch.Tensor) -> Sequence[torch.Tensor]:
        dates = _dates(chips)
        levels = self.encoder(_batched(dates))
        focus = torch.cat([chips[:, 3:4]] * len(dates))
        pooled = [levels[1].mean((2, 3))]
        for level, stride in zip(levels, self.strides, strict=True):
            weight = F.avg_pool2d(focus, stride) + 1e-3
            pooled.append((level * weight).mean((2, 3)) / weight.mean((2, 3)))
        features: torch.Tensor = self.norm(torch.cat(pooled, 1))
        return (
            [features] if len(dates) == 1 else features.reshape(2, -1, features.shape[1]).unbind(0)
        )

    def _logits(self, post: torch.Tensor, pre: torch.Tensor | None = None) -> list[torch.Tensor]:
        heads = [self.post_head(post)]
        if pre is not None:
            heads.append(heads[0] + self.pair_head(torch.cat([post, pre, (post - pre).abs()], 1)))
        if len(self.corrections):
            return [
                head + fix(post)
                for head, fix in zip(heads, self.corrections.values(), strict=False)
            ]
        return heads

    def heads(self, chips: torch.Tensor) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Return the logits of each basis that the chips allow, and of any earlier image alone."""
        features = self._features(chips)
        return self._logits(*features), [self.post_head(earlier) for earlier in features[1:]]

    def with_features(self, chips: torch.Tensor) -> torch.Tensor:
        """Return the logits, then the later image's features, on which corrections are fitted."""
        features = self._features(chips)
        return torch.cat([self._logits(*features)[-1], features[0]], 1)

    def forward(self, chips: torch.Tensor) -> torch.Tensor:
        return self._logits(*self._features(chips))[-1]


class EncoderHead(nn.Module):
    """Any encoder, global average pooling and a head. With two `dates` it is a siamese network."""

    def __init__(
        self,
        classes: int,
        pretrained: bool,
        encoder: str,
        pixels: int,
        dates: int,
        hidden: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.dates = dates
        self.encoder, channels = feature_map(encoder, pretrained, pixels)
        self.head = _head(channels * dates, hidden, classes, dropout)

    def forward(self, chips: torch.Tensor) -> torch.Tensor:
        features = self.encoder(_batched(_dates(chips)[: self.dates])).mean((2, 3))
        logits: torch.Tensor = self.head(
            torch.cat(features.reshape(self.dates, -1, features.shape[1]).unbind(0), 1)
        )
        return logits


class ThreeBlockCNN(nn.Module):
    """Three blocks of convolution, batch norm, ReLU, pooling and dropout, each twice as wide."""

    def __init__(self, classes: int, width: int = 32, dropout: float = 0.2, **_: Any) -> None:
        super().__init__()
        widths = (3, width, 2 * width, 4 * width)
        self.encoder = nn.Sequential(
            *(
                nn.Sequential(conv(a, b), nn.MaxPool2d(2), nn.Dropout(dropout))
                for a, b in pairwise(widths)
            )
        )
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(4), nn.Flatten(), _head(16 * widths[-1], 128, classes, 0.5)
        )

    def forward(self, chips: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(_batched([chips[:, :3]])))
        return logits


class PcaKnn(nn.Module):
    """Grey pixels, a PCA projection and a vote of nearest neighbours, held as plain tensors."""

    centre: torch.Tensor
    axes: torch.Tensor
    points: torch.Tensor
    votes: torch.Tensor

    def __init__(
        self,
        classes: int,
        pixels: int,
        components: int = 1,
        samples: int = 1,
        neighbours: int = 1,
        metric: str = "euclidean",
        weights: str = "uniform",
        **_: Any,
    ) -> None:
        super().__init__()
        self.neighbours, self.metric, self.weights = neighbours, metric, weights
        self.register_buffer("centre", torch.zeros(pixels**2))
        self.register_buffer("axes", torch.zeros(components, pixels**2))
        self.register_buffer("points", torch.zeros(samples, components))
        self.register_buffer("votes", torch.zeros(samples, classes))

    @staticmethod
    def grey(chips: torch.Tensor) -> torch.Tensor:
        return (0.299 * chips[:, 0] + 0.587 * chips[:, 1] + 0.114 * chips[:, 2]).flatten(1)

    def forward(self, chips: torch.Tensor) -> torch.Tensor:
        gaps = ((self.grey(chips) - self.centre) @ self.axes.T)[:, None] - self.points
        distances = gaps.abs().sum(2) if self.metric == "manhattan" else gaps.square().sum(2).sqrt()
        distances, nearest = distances.topk(self.neighbours, largest=False)
        weight = (
            1 / (distances + 1e-6) if self.weights == "distance" else torch.ones_like(distances)
        )
        shares = (self.votes[nearest] * weight[:, :, None]).sum(1) / weight.sum(1, keepdim=True)
        return (shares + 1e-4).log()
