"""The segment task: tiles of images with masks, or with building outlines."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..datasets.labelled_images import PARTIAL, Picture, Pictures
from ..datasets.samples import IGNORE
from ..evaluation import metrics
from ..evaluation.mask_tallies import predict_mask, tally_mask
from ..footprints import task as footprint_task
from ..imagery import windows
from ..networks.devices import TorchRuntime
from ..workers import in_threads
from . import augment
from .recipes import Recipe

__all__ = ["Segmentation"]

_ANYWHERE = 0.2
"""The share of training tiles placed at random, not on a building or a rare class."""
_PARTIAL_SHARE = 0.2
"""The share of training tiles from images that have outlines but no mask."""
_NEARBY = 7
"""The side, in cells of 4 pixels, of the square in which a pixel's detail is judged."""


def _local_share(objects: torch.Tensor) -> torch.Tensor:
    """Return how much of the ground near each pixel is, like it, object or background.

    It is low on small objects and in the narrow gaps between them.
    """
    near = F.avg_pool2d(F.avg_pool2d(objects.float(), 4), _NEARBY, 1, _NEARBY // 2, False, False)
    near = F.interpolate(near, scale_factor=4)
    return torch.where(objects, near, 1 - near)[:, 0].clamp(min=0.1)


class Segmentation:
    """Gives the loop its data, loss and score."""

    def __init__(self, training: Pictures, validation: Pictures, recipe: Recipe) -> None:
        self.training, self.validation, self.recipe = training, validation, recipe
        counts = np.array([picture.counts for picture in training.pictures], float)
        self.counts = counts.sum(axis=0)
        self.size = max(round(self.counts.sum() / recipe.tile**2), len(counts))
        weights = np.maximum(self.counts, self.counts.sum() * 1e-4) ** -float(recipe.class_weights)
        self.weights = torch.tensor(weights / weights.mean(), dtype=torch.float32)
        self.rarity = np.maximum(self.counts, 1) ** -float(recipe.balance)
        self.chance = counts @ self.rarity
        partial = np.array([picture.sample.mask is None for picture in training.pictures])
        if recipe.absent and partial.any() and not partial.all():
            share = _PARTIAL_SHARE / (1 - _PARTIAL_SHARE)
            self.chance[partial] = share * self.chance[~partial].sum() / partial.sum()
        if all(picture.outlines is not None for picture in training.pictures):
            self.chance = np.array([(len(p.outlines) + 2) ** 0.6 for p in training.pictures])  # type: ignore[arg-type]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.choice(len(self.chance), count, p=self.chance / self.chance.sum())

    def _centre(
        self, rng: np.random.Generator, picture: Picture, target: np.ndarray, tile: int
    ) -> np.ndarray:
        size = np.array(target.shape[::-1])
        spots = (rng.random((256, 2)) * size).astype(int)
        classes = target[spots[:, 1], spots[:, 0]]
        chance = np.append(self.rarity, 1e-9 * self.rarity.min())[
            np.minimum(classes, len(self.rarity))
        ]
        centre = rng.choice(spots, p=chance / chance.sum())
        if picture.outlines is not None and len(picture.outlines) and rng.random() > _ANYWHERE:
            centre = (
                windows.centres(rng.choice(picture.outlines, 1))[0][0]
                + rng.uniform(-0.4, 0.4, 2) * tile
            )
        inset = np.minimum(tile * 0.45, size / 2)
        return np.asarray(centre.clip(inset, size - inset).round())

    def _piece(self, rng: np.random.Generator, index: int, side: int) -> np.ndarray:
        """Return an augmented square of one picture, with its target as a fourth channel."""
        picture, settings = self.training.pictures[index], self.recipe.augment
        rgb, target = self.training.cache[picture.rgb], self.training.cache[picture.target]
        window = augment.window(settings, rng, self._centre(rng, picture, target, side), side, side)
        image = augment.recolour(settings, rng, windows.cut(rgb, window, side))
        return np.dstack([image, windows.cut(target, window, side, nearest=True, fill=IGNORE)])

    def _tile(self, rng: np.random.Generator, index: int) -> np.ndarray:
        share = self.recipe.augment.mosaic
        if not share or rng.random() >= share:
            return self._piece(rng, index, self.recipe.tile)
        pieces = [self._piece(rng, i, self.recipe.tile // 2) for i in (index, *self.draw(rng, 3))]
        return np.vstack([np.hstack(pieces[:2]), np.hstack(pieces[2:])])

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tiles = np.stack([self._tile(rng, index) for index in chosen])
        return tiles[..., :3].copy(), tiles[..., 3].copy()

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logs = network(inputs).float().contiguous().log_softmax(1)
        known = targets < PARTIAL
        labels = (targets.long() * known)[:, None]
        own = logs.gather(1, labels)[:, 0]
        weights = self.weights.to(own.device)[labels[:, 0]] * known
        if self.recipe.detail:
            weights = weights * _local_share(labels > 0) ** -self.recipe.detail
        focus = (1 - own.exp()) ** 2 if self.recipe.loss == "focal+dice" else 1
        pixelwise = -(own * weights * focus).sum() / weights.sum().clamp(min=1e-6)
        absent = self._absent_loss(logs, targets == PARTIAL)
        if self.recipe.loss == "ce":
            return torch.as_tensor(pixelwise + absent)
        chances, flat = logs.exp() * known[:, None], labels.flatten()
        zeros = torch.zeros(logs.shape[1], device=own.device)
        common = zeros.index_add(0, flat, (own.exp() * known).flatten())
        sizes = chances.sum((0, 2, 3)) + zeros.index_add(0, flat, known.flatten().float())
        if footprint_task.is_footprints(self.training.card):
            terms = footprint_task.dice_terms(chances, labels[:, 0], common, sizes)
            common, sizes = map(torch.stack, terms)
        dice = (1 - (2 * common + 1) / (sizes + 1)).mean()
        return torch.as_tensor(0.5 * pixelwise + 0.5 * dice + absent)

    def _absent_loss(self, logs: torch.Tensor, partial: torch.Tensor) -> torch.Tensor | float:
        """Return the cost of the chance given to classes that some pixels are known not to have."""
        if not self.recipe.absent:
            return 0.0
        classes = self.training.card.classes
        allowed = [number for number, name in enumerate(classes) if name not in self.recipe.absent]
        return -(logs[:, allowed].logsumexp(1) * partial).mean()

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        run, pictures = TorchRuntime(network, [device]), self.validation

        def tally(picture: Picture) -> tuple[np.ndarray, np.ndarray]:
            return tally_mask(pictures, picture, predict_mask(pictures, picture, run))

        # On a GPU, the tiles of several pictures fill a batch together.
        tallies = list(in_threads(tally, pictures.pictures, 1 if device.type == "cpu" else 8))
        matrix, buildings = (np.sum(column, axis=0) for column in zip(*tallies, strict=True))
        overall = metrics.summary(matrix, background=True)
        dice = overall["mean_dice_without_background"]
        score = (
            metrics.detection_scores(*buildings)["building_f1"]
            if buildings[1]
            else overall["mean_iou_without_background"]
        )
        return {"loss": 1 - dice, "score": score}
