"""A frozen vision transformer that describes each patch of a chip in a vector, its token."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional as F

from .quantization import rounded

__all__ = ["TOKEN_STEP", "TokenEncoder"]

TOKEN_STEP = 1 / 16
"""Tokens lie within 127 of these steps of zero, so training can keep them as bytes."""


class TokenEncoder(nn.Module):
    """Gives (n, channels, rows, columns): the tokens after several blocks, side by side.

    Early blocks see texture and later ones see objects. Blocks after the last of `taps` are
    dropped, and the weights of the others are rounded to 8 bits.
    """

    def __init__(self, name: str, pretrained: bool, pixels: int, taps: Sequence[int]) -> None:
        super().__init__()
        model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, img_size=pixels)
        model.blocks = model.blocks[: max(taps)]
        self.model, self.taps = model, list(taps)
        self.channels: int = model.embed_dim * len(taps)
        self.grid: tuple[int, int] = model.patch_embed.grid_size
        self.requires_grad_(False)
        if pretrained:
            for layer in model.blocks.modules():
                if isinstance(layer, nn.Linear):
                    layer.weight.copy_(torch.from_numpy(rounded(layer.weight.numpy())))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        tokens = self.model.norm_pre(self.model._pos_embed(self.model.patch_embed(image)))
        kept = []
        for number, block in enumerate(self.model.blocks, 1):
            tokens = block(tokens)
            if number in self.taps:
                patches = tokens[:, self.model.num_prefix_tokens :]
                kept.append(F.layer_norm(patches, (self.model.embed_dim,)))
        joined = torch.cat(kept, 2).clamp(-127 * TOKEN_STEP, 127 * TOKEN_STEP)
        return joined.transpose(1, 2).reshape(-1, self.channels, *self.grid)
