"""Two graders that see one chip, with their probabilities averaged. They make different errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from .classifiers import Grader
from .token_grader import TokenGrader

__all__ = ["BlendedGrader"]


class BlendedGrader(TokenGrader):
    """A grader on frozen features, which sees the chip's middle, and a convolutional one.

    The first holds up on unfamiliar imagery, and gives the features. The second is better at the
    middle grades of imagery like its training set, but calls unfamiliar ruins intact. So its
    share fades to nothing on a chip that is unlike the training data.
    """

    def __init__(
        self,
        classes: int,
        pixels: int,
        middle_pixels: int,
        second_encoder: str,
        second_pixels: int,
        second_share: float,
        temperatures: Sequence[float],
        **settings: Any,
    ) -> None:
        super().__init__(classes, pixels=middle_pixels, **settings)
        self.second = Grader(classes, pretrained=False, encoder=second_encoder)
        self.rim = (pixels - middle_pixels) // 2
        self.second_pixels, self.second_share = second_pixels, second_share
        self.temperatures = list(temperatures)

    def encoder_rims(self) -> dict[nn.Module, int]:
        """Return each encoder, with the width of the chip's rim that it does not see."""
        return {self.encoder: self.rim, self.second.encoder: 0}

    def graded(self, chips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, features = super().graded(chips[:, :, self.rim : -self.rim, self.rim : -self.rim])
        others = self.second(F.interpolate(chips, self.second_pixels, mode="bilinear")).float()
        own = (logits / self.temperatures[0]).softmax(1)
        other = (others / self.temperatures[1]).softmax(1)
        share = self.second_share * (1 - self.strangeness(features))
        chances = (1 - share) * own + share * other
        return chances.clamp(min=1e-9).log(), features
