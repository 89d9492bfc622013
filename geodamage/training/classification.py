"""The classify task: chips around labelled buildings."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import shapely
import torch
from torch.nn import functional as F

from ..datasets.labelled_chips import Chips, Example
from ..evaluation import metrics
from ..imagery import windows
from ..networks.devices import TorchRuntime
from ..networks.runtime import tempered
from ..networks.tiling import Predict
from . import augment, occlusion
from .recipes import Recipe

__all__ = ["Classification"]

_CLEARANCE_M = 3.0


class Classification:
    """Gives the loop its data, loss and score."""

    def __init__(self, training: Chips, validation: Chips, recipe: Recipe) -> None:
        self.training, self.validation, self.recipe = training, validation, recipe
        self.size = len(training.examples)
        self.counts = np.bincount(training.labels, minlength=len(training.card.classes))
        weights = np.maximum(self.counts, 1) ** -float(recipe.class_weights)
        weights = np.append(
            weights / weights[training.labels].mean(), [1] * training.card.sees_obscured
        )
        self.weights = torch.tensor(weights, dtype=torch.float32)
        self.trees = self._find_trees() if recipe.obscured else []
        self.paired = "pre-post" in training.bases
        self.built: dict[int, list[shapely.Geometry]] = defaultdict(list)
        for example in training.examples:
            self.built[example.post].append(example.geometry)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if not self.recipe.balance:
            return np.resize(rng.permutation(self.size), count)
        groups = [f"{e.sample.event}/{e.label}" for e in self.training.examples]
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        chance = (self.counts[self.training.labels] * sizes[group]) ** (-self.recipe.balance / 2)
        return rng.choice(self.size, count, p=chance / chance.sum())

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chips: list[np.ndarray] = []
        labels = self.training.labels[chosen]
        for example in (self.training.examples[index] for index in chosen):
            may_raze = self.recipe.razed and example.label == 0 and example.geometry.area > 0
            razed = may_raze and rng.random() < self.recipe.razed
            ground = self._bare_ground(rng, example) if razed else None
            if ground is not None:
                labels[len(chips)] = len(self.counts) - 1
            chips.append(self._augmented(rng, example, ground))
        for index in np.flatnonzero(rng.random(len(chips)) < self.recipe.obscured):
            post, building = chips[index][..., :3], chips[index][..., 3]
            if self.trees and rng.random() < 0.3:
                trees = augment.recolour(
                    self.recipe.augment, rng, self.trees[rng.integers(len(self.trees))]
                )
                post[:] = occlusion.under_canopy(rng, post, building, trees)
            else:
                post[:] = occlusion.cloud(rng, post, building)
            labels[index] = len(self.counts)
        return np.stack(chips), labels

    def _find_trees(self) -> list[np.ndarray]:
        """Return chips of unbroken canopy from the training images."""
        rng, spec, trees = np.random.default_rng(0), self.training.spec, []
        images = list({example.post: example.gsd for example in self.training.examples}.items())
        for index in rng.integers(len(images), size=min(60 * len(images), 10_000)):
            image, side = self.training.cache[images[index][0]], spec.metres / images[index][1]
            chip = windows.cut(
                image,
                windows.square(rng.random(2) * image.shape[1::-1], side, spec.pixels),
                spec.pixels,
            )
            if occlusion.is_canopy(chip):
                trees.append(chip)
        return trees

    def _bare_ground(self, rng: np.random.Generator, example: Example) -> np.ndarray | None:
        """Return a step, in pixels, from a building to open ground of its size, if any is near."""
        image = self.training.cache[example.post]
        centre, size = windows.centres(np.array([example.geometry]))
        side = size.max() + _CLEARANCE_M / example.gsd
        for step in rng.normal(0, 2 * side, (12, 2)):
            place = centre[0] + step
            patch = windows.cut(image, windows.square(place, side, 16), 16)
            clear = shapely.box(*(place - side / 2), *(place + side / 2))
            seen = patch.any(axis=2).all() and occlusion.leafy_share(patch) < 0.3
            if seen and not shapely.intersects(self.built[example.post], clear).any():
                return np.asarray(step)
        return None

    def _augmented(
        self, rng: np.random.Generator, example: Example, ground: np.ndarray | None
    ) -> np.ndarray:
        """Return a random view of a building, or of its place with the `ground` laid over it."""
        settings, pixels, geometry = (
            self.recipe.augment,
            self.training.spec.pixels,
            example.geometry,
        )
        if rng.random() < self.recipe.as_points:
            middle = shapely.get_coordinates(geometry.centroid)[0]
            geometry = shapely.Point(middle + rng.normal(0, 0.15 * geometry.area**0.5, 2))
        window = augment.window(settings, rng, *self.training.place(geometry, example.gsd), pixels)

        def image(key: int, step: np.ndarray) -> np.ndarray:
            return windows.cut(self.training.cache[key], windows.shifted(window, step), pixels)

        def mask(shape: shapely.Geometry) -> np.ndarray:
            rings = windows.rings_of(np.array([shape]), example.gsd)[0]
            return windows.focus(rings, window, pixels)

        offset = rng.normal(0, settings.shift / example.gsd, 2)
        post = image(example.post, offset + rng.normal(0, settings.misalign / example.gsd, 2))
        if ground is not None:
            post = occlusion.razed(rng, post, mask(example.geometry), image(example.post, ground))
        post, pre = augment.recolour(settings, rng, post), None
        if self.paired and example.pre is not None:
            pre = augment.recolour(settings, rng, image(example.pre, offset))
        return windows.stack(post, mask(geometry), pre)

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        body = network.body
        heads, earlier = (
            body.heads(network.normalize(inputs))
            if hasattr(body, "heads")
            else ([network(inputs)], [])
        )
        weights = self.weights.to(targets.device)
        loss = torch.stack([F.cross_entropy(logits, targets, weights) for logits in heads]).mean()
        for logits in earlier:
            loss = loss + self.recipe.intact * F.cross_entropy(logits, torch.zeros_like(targets))
        if self.recipe.head_l2:
            loss = loss + self.recipe.head_l2 * next(body.head.parameters()).square().sum()
        return loss

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        run, truth = TorchRuntime(network, [device]), self.validation.labels
        figures, losses = {}, []
        for basis in self.validation.bases:
            found = self.validation.predict(run, basis)
            matrix = metrics.confusion(truth, found.argmax(axis=1), found.shape[1])
            figures[f"macro_f1_{basis}"] = metrics.summary(matrix)["macro_f1"]
            losses.append(_log_loss(truth, found))
        return {
            "loss": float(np.mean(losses)),
            "score": float(np.mean([*figures.values()])),
            **figures,
        }

    def make_cautious(self, network: torch.nn.Module) -> None:
        """Lower the first class's logit, so that it needs more evidence than the others."""
        linear = (layer for layer in network.modules() if isinstance(layer, torch.nn.Linear))
        head = next(layer for layer in linear if layer.out_features == len(self.weights))
        head.bias.data[0] -= self.recipe.caution

    def temperatures(self, run: Predict) -> dict[str, float]:
        """Return, for each basis, the temperature that best calibrates the validation places."""
        result = {}
        for basis in self.validation.bases:
            found = self.validation.predict(run, basis)
            choices = np.geomspace(0.5, 4, 43)
            losses = [_log_loss(self.validation.labels, tempered(found, t)) for t in choices]
            result[basis] = round(float(choices[np.argmin(losses)]), 3)
        return result


def _log_loss(truth: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(truth)), truth].clip(1e-9)).mean())
