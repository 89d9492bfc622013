"""A grader on a frozen general-purpose encoder. Only its small heads learn from disasters.

Two readings of the tokens are averaged. A linear one, of their means on and around the building,
carries best to unfamiliar imagery. A small network that reads each token finds local damage.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..palette import GRADES
from .descriptors import COLOUR_FEATURES, Components, colour_features
from .token_encoder import TokenEncoder

__all__ = ["Reading", "TokenGrader"]

_HIDDEN, _CHANGE_HIDDEN = 128, 32
_FADE = 0.04


@dataclass
class Reading:
    """What the heads make of some buildings. Each list holds the linear and the local logits."""

    later: list[torch.Tensor]
    clutter: torch.Tensor
    """The log odds that a detected outline is no building, on any date that was given."""
    groups: dict[str, torch.Tensor]
    """The values that the features are made from."""
    earlier: list[torch.Tensor] | None = None
    pair: list[torch.Tensor] | None = None
    clutter_by_date: list[torch.Tensor] | None = None


def _means(values: torch.Tensor, cover: torch.Tensor) -> torch.Tensor:
    """Return the means of (n, tokens, width) values on the building, then around it."""
    weights = torch.stack([cover + 1e-4, 1.001 - cover], 1)
    weights = weights / weights.sum(2, keepdim=True)
    return (weights.to(values.dtype) @ values).flatten(1)


def _pooled(values: torch.Tensor, cover: torch.Tensor) -> torch.Tensor:
    """Return both means, and the peak on the building."""
    peak = (values * cover.sqrt()[:, :, None]).amax(1)
    return torch.cat([_means(values, cover), peak], 1)


def _linear(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    return nn.Sequential(nn.Dropout(dropout), layer)


class TokenGrader(nn.Module):
    """Grades from the later image alone or from both, and describes each building in features."""

    centre: torch.Tensor
    gain: torch.Tensor
    lean: torch.Tensor
    """What is added to the logits, so that an undamaged grade needs more evidence."""
    novel_lean: torch.Tensor
    """What is added as well for an unfamiliar chip, whose damage tends to look too mild."""
    usual_novelty: torch.Tensor

    def __init__(
        self,
        classes: int,
        pretrained: bool,
        encoder: str,
        pixels: int,
        taps: Sequence[int] = (3, 5, 7, 9, 11),
        dropout: float = 0.4,
        adapted: bool = False,
        **_: Any,
    ) -> None:
        super().__init__()
        self.encoder = TokenEncoder(encoder, pretrained, pixels, taps)
        self.taps, self.dropout = len(taps), dropout
        width, likenesses = self.encoder.channels, 2 * len(taps)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.embed = nn.Linear(width, _HIDDEN)
        self.embed_cover = nn.Linear(1, _HIDDEN)
        self.embed_change = nn.Linear(2 * _HIDDEN + likenesses, _CHANGE_HIDDEN)
        self.linear_head = _linear(2 * width, classes, dropout)
        self.local_head = _linear(3 * _HIDDEN, classes, 0.2)
        self.linear_change_head = _linear(2 * width, classes, dropout)
        self.local_change_head = _linear(3 * _CHANGE_HIDDEN, classes, 0.1)
        self.clutter_head = _linear(3 * _HIDDEN, 1, 0.2)
        self.clutter_pair_head = _linear(6 * _HIDDEN + 3 * _CHANGE_HIDDEN, 1, 0.2)
        self.register_buffer("lean", torch.zeros(classes))
        self.register_buffer("novel_lean", torch.zeros(classes))
        self.register_buffer("usual_novelty", torch.zeros(1))
        self.components = nn.ModuleDict(
            {
                "appearance": Components(2 * width, 160),
                "damage": Components(3 * _HIDDEN, 48),
                "colour": Components(COLOUR_FEATURES, COLOUR_FEATURES),
                "change": Components(2 * width, 40),
                "likeness": Components(2 * likenesses, likenesses),
            }
        )
        self.feature_count = sum(part.count for part in self.components.values()) + 3  # type: ignore[misc]
        bases = ("post", "pre-post") if adapted else ()
        self.corrections = nn.ModuleDict(
            {basis: nn.Linear(self.feature_count, classes) for basis in bases}
        )

    def tokens(self, chips: torch.Tensor) -> torch.Tensor:
        """Return (dates, n, tokens, width), the later date first."""
        dates = [chips[:, :3]] if chips.shape[1] < 7 else [chips[:, :3], chips[:, 4:]]
        tokens = self.encoder(torch.cat(dates)).flatten(2).transpose(1, 2)
        return torch.as_tensor(tokens.reshape(len(dates), -1, *tokens.shape[1:]))

    def cover(self, chips: torch.Tensor) -> torch.Tensor:
        """Return (n, tokens): how much of each token's patch lies on the building."""
        return F.avg_pool2d(chips[:, 3:4], self.encoder.model.patch_embed.patch_size).flatten(1)

    def _one_date(
        self, tokens: torch.Tensor, cover: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the tokens' means, their embeddings, and those pooled."""
        weight = self.embed.weight
        if self.training:
            # Whole channels are dropped, which costs far less than dropping single values.
            weight = weight * F.dropout(torch.ones_like(self.gain), self.dropout)
        embedded = F.linear(tokens, weight, self.embed.bias) + self.embed_cover(cover[:, :, None])
        embedded = F.gelu(embedded)
        return _means(tokens, cover), embedded, _pooled(embedded, cover)

    def _likeness(self, later: torch.Tensor, earlier: torch.Tensor) -> torch.Tensor:
        """Return how like each later token is to the earlier one there, and to the likest one."""
        shape = (-1, later.shape[1], self.taps, later.shape[2] // self.taps)
        products = later.reshape(shape).transpose(1, 2) @ earlier.reshape(shape).permute(0, 2, 3, 1)
        in_place = (products * torch.eye(shape[1], device=later.device)).sum(3)
        return torch.cat([in_place, products.amax(3)], 1).transpose(1, 2) * (4 / shape[3])

    def read(self, dates: list[torch.Tensor], cover: torch.Tensor) -> Reading:
        """Run the heads on the tokens of the later date and, if given, the earlier one."""
        dtype = dates[0].dtype
        dates = [(tokens - self.centre.to(dtype)) * self.gain.to(dtype) for tokens in dates]
        means, embedded, pooled = self._one_date(dates[0], cover)
        later = [self.linear_head(means), self.local_head(pooled)]
        groups = {"appearance": means, "damage": pooled}
        if len(dates) == 1:
            return Reading(later, self.clutter_head(pooled), groups)
        old_means, old_embedded, old_pooled = self._one_date(dates[1], cover)
        likeness = self._likeness(dates[0], dates[1])
        change = _means((dates[0] - dates[1]).abs(), cover) - 0.8
        compared = torch.cat([embedded, (embedded - old_embedded).abs(), likeness], 2)
        local_change = _pooled(F.gelu(self.embed_change(compared)), cover)
        return Reading(
            later=later,
            clutter=self.clutter_pair_head(torch.cat([pooled, old_pooled, local_change], 1)),
            groups={**groups, "change": change, "likeness": _means(likeness, cover)},
            earlier=[self.linear_head(old_means), self.local_head(old_pooled)],
            pair=[
                later[0] + self.linear_change_head(change),
                later[1] + self.local_change_head(local_change),
            ],
            clutter_by_date=[self.clutter_head(pooled), self.clutter_head(old_pooled)],
        )

    def mean_of(self, logits: list[torch.Tensor]) -> torch.Tensor:
        return (logits[0] + logits[1]) / 2 + self.lean

    def describe(self, reading: Reading, colours: torch.Tensor) -> torch.Tensor:
        """Return each building's features.

        The last three are the chance that the earlier image alone is graded as worse than minor
        damage, the clutter, and the novelty.
        """
        groups = {**reading.groups, "colour": colours}
        parts = [
            components(groups[name].float())
            if name in groups
            else torch.zeros_like(colours[:, :1]).repeat(1, components.count)  # type: ignore[call-overload]
            for name, components in self.components.items()
        ]
        novelty = self.components["appearance"].novelty(groups["appearance"].float())  # type: ignore[operator]
        misread = torch.zeros_like(novelty)
        if reading.earlier:
            chances = self.mean_of(reading.earlier).float()[:, : len(GRADES)].softmax(1)
            misread = chances[:, GRADES.index("major-damage") :].sum(1, keepdim=True)
        return torch.cat([*parts, misread, reading.clutter.float(), novelty], 1)

    def graded(self, chips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits, before any adaptation, and the features."""
        reading = self.read(list(self.tokens(chips).unbind(0)), self.cover(chips))
        logits = self.mean_of(reading.pair or reading.later).float()
        features = self.describe(reading, colour_features(chips))
        return logits + self.strangeness(features) * self.novel_lean, features

    def strangeness(self, features: torch.Tensor) -> torch.Tensor:
        """Return (n, 1), from 0 for a chip like the training data to 1 for one unlike it."""
        return torch.sigmoid((features[:, -1:] - self.usual_novelty) / _FADE)

    def _outputs(self, chips: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, features = self.graded(chips)
        basis = "post" if chips.shape[1] < 7 else "pre-post"
        if basis in self.corrections:
            # A correction moves chance between the grades, and never to or from obscured.
            grades, others = logits[:, : len(GRADES)], logits[:, len(GRADES) :]
            moved = grades + self.corrections[basis](features)[:, : len(GRADES)]
            grades = moved.log_softmax(1) + grades.logsumexp(1, keepdim=True)
            logits = torch.cat([grades, others], 1)
        return logits, features

    def with_features(self, chips: torch.Tensor) -> torch.Tensor:
        """Return the logits, then the features, on which corrections are fitted."""
        return torch.cat(self._outputs(chips), 1)

    def forward(self, chips: torch.Tensor) -> torch.Tensor:
        return self._outputs(chips)[0]
