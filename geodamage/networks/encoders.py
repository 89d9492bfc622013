"""Image encoders by name, from timm or torchvision."""

from __future__ import annotations

from typing import Any

import timm
import torch
from torch import nn

__all__ = ["conv", "feature_map", "pyramid"]


def conv(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def pyramid(name: str, pretrained: bool, strides: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
    """Return a timm encoder that gives a feature map for each stride, and their channels."""
    available = timm.create_model(name, features_only=True).feature_info.reduction()  # type: ignore[union-attr,operator]
    encoder: Any = timm.create_model(
        name,
        pretrained=pretrained,
        features_only=True,
        out_indices=[available.index(stride) for stride in strides],
    )
    return encoder, encoder.feature_info.channels()


def feature_map(name: str, pretrained: bool, pixels: int) -> tuple[nn.Module, int]:
    """Return an encoder that gives its last (n, channels, h, w) features, and their channels."""
    encoder: nn.Module
    if name.startswith("torchvision/"):
        from torchvision.models import get_model

        whole = get_model(
            name.removeprefix("torchvision/"), weights="DEFAULT" if pretrained else None
        )
        encoder = getattr(whole, "features", None) or nn.Sequential(*list(whole.children())[:-2])
    else:
        encoder = _TimmFeatures(name, pretrained, pixels)
    with torch.no_grad():
        channels = encoder.eval()(torch.zeros(1, 3, pixels, pixels)).shape[1]
    return encoder.train(), channels


class _TimmFeatures(nn.Module):
    def __init__(self, name: str, pretrained: bool, pixels: int) -> None:
        super().__init__()
        fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": pixels} if fixed else {}
        self.model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **size)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.model.forward_features(image)
        if features.ndim == 3:
            tokens = features[:, getattr(self.model, "num_prefix_tokens", 0) :]
            return tokens.transpose(1, 2).unflatten(2, (round(int(tokens.shape[1]) ** 0.5), -1))
        channels_last = getattr(self.model, "output_fmt", "") == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features
