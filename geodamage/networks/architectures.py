"""Builds a card's network. Those for imagery take uint8 (n, h, w, channels) and give logits."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..errors import ModelError
from . import classifiers, segmenters, spreaders
from .blended_grader import BlendedGrader
from .card import Card
from .converted import Converted
from .token_grader import TokenGrader

__all__ = ["Network", "build"]

_ARCHITECTURES: dict[str, dict[str, Callable[..., nn.Module]]] = {
    "segment": {
        "light-unet": segmenters.LightUNet,
        "refinenet": segmenters.RefineNet,
        "smp": segmenters.from_smp,
        "torchvision": segmenters.Torchvision,
        "converted": Converted,
    },
    "spread": {
        "diffusion": spreaders.Diffusion,
        "cnn": spreaders.NextFrameCNN,
        "convlstm": spreaders.ConvLSTM,
    },
    "classify": {
        "grader": classifiers.Grader,
        "token-grader": TokenGrader,
        "blended-grader": BlendedGrader,
        "encoder-head": classifiers.EncoderHead,
        "three-block-cnn": classifiers.ThreeBlockCNN,
        "pca-knn": classifiers.PcaKnn,
        "converted": Converted,
    },
}


class Network(nn.Module):
    """Normalises bytes for a body, so that callers and devices exchange small tensors.

    Channels are red, green and blue; a classifier's go on with the focus mask and any earlier
    image, as `geodamage.windows.stack` joins them.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, body: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.body = body
        centre, spread = torch.tensor([*mean, 0, *mean]), torch.tensor([*std, 1, *std])
        self.register_buffer("mean", (centre * 255).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("scale", (1 / (spread * 255)).view(1, -1, 1, 1), persistent=False)

    def normalize(self, pixels: torch.Tensor) -> torch.Tensor:
        channels = int(pixels.shape[3])
        return (pixels.permute(0, 3, 1, 2).float() - self.mean[:, :channels]) * self.scale[
            :, :channels
        ]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.body(self.normalize(pixels))
        return logits


def build(card: Card, pretrained: bool) -> Network:
    """Build a card's network; `pretrained` downloads the encoder's ImageNet weights."""
    options: dict[str, Any] = dict(card.network)
    known = _ARCHITECTURES[card.kind]
    name = options.pop("architecture", None)
    if name not in known:
        raise ModelError(f"Unknown architecture {name!r}; to {card.kind}, use: {', '.join(known)}.")
    # timm reads names such as hf-hub:... as addresses, and a model file must not steer it there.
    for value in options.values():
        if isinstance(value, str) and not re.fullmatch(r"(torchvision/)?[\w.-]*", value):
            raise ModelError(f"{value!r} is not a network's name; use one such as resnet18.")
    pretrained = options.pop("pretrained", True) and pretrained
    try:
        body = known[name](
            classes=len(card.classes) + card.sees_obscured, pretrained=pretrained, **options
        )
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(
            f"Cannot build {name} ({str(error)[:150]}); check its [network] table."
        ) from None
    except OSError:
        raise ModelError(
            "Cannot download the encoder's ImageNet weights; connect to the internet, or pass "
            "--set network.pretrained=false."
        ) from None
    return Network(body, card.mean, card.std)
