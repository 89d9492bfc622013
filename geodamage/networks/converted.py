"""A network of segmentation-models-pytorch, timm or torchvision, as a converted model's body."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

__all__ = ["Converted", "from_library", "is_smp_option", "main_output"]


def is_smp_option(name: str) -> bool:
    """Tell whether an argument shapes an smp network. Others could make it open a file or URL."""
    return bool(re.fullmatch(r"(decoder|psp)_\w+|encoder_(depth|output_stride)|upsampling", name))


def from_library(
    library: str, name: str, outputs: int, encoder: str = "", options: dict[str, Any] | None = None
) -> nn.Module:
    """Build a library's network by name. Nothing is downloaded."""
    if not re.fullmatch(r"[\w.-]*", name + encoder):
        raise ValueError(f"{name} {encoder} is not a network's name")
    network: nn.Module
    if library == "smp":
        import segmentation_models_pytorch as smp

        shaping = {key: value for key, value in (options or {}).items() if is_smp_option(key)}
        network = smp.create_model(name, encoder, None, classes=outputs, **shaping)
    elif library == "timm":
        import timm

        network = timm.create_model(name, num_classes=outputs)
    else:
        from torchvision import models

        extra: dict[str, Any] = {}
        if name in models.list_models(models.segmentation):
            extra = {"weights_backbone": None}
        network = models.get_model(name, num_classes=outputs, **extra)
    return network


def main_output(result: Any) -> torch.Tensor:
    """Find the scores in what the networks of torchvision, transformers and others return."""
    if isinstance(result, Mapping):
        result = result["out" if "out" in result else "logits"]
    if isinstance(result, tuple | list):
        result = result[0]
    return torch.as_tensor(result)


class Converted(nn.Module):
    """Gives a logit for each of the card's classes, from the network's own outputs.

    `order` names the output that stands for each class, and a single output counts as the second
    of two. With `bgr`, the network gets blue first.
    """

    def __init__(
        self,
        library: str,
        name: str,
        outputs: int,
        order: Sequence[int],
        bgr: bool,
        encoder: str = "",
        options: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        super().__init__()
        self.model = from_library(library, name, outputs, encoder, options)
        self.order = list(order)
        self.bgr = bgr

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = pixels[:, :3]
        logits = main_output(self.model(image.flip(1) if self.bgr else image))
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        if self.order == sorted(self.order):
            return logits
        return torch.stack([logits[:, index] for index in self.order], 1)
