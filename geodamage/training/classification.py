"""The classify task: chips around labelled buildings."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..datasets.labelled_chips import Chips
from ..evaluation import metrics
from ..networks.devices import TorchRuntime
from ..networks.runtime import tempered
from .chip_views import ChipViews
from .recipes import Recipe

__all__ = ["Classification", "best_temperature", "validation_figures"]


class Classification:
    """Gives the loop its data, loss and score."""

    def __init__(self, training: Chips, validation: Chips, recipe: Recipe) -> None:
        self.training, self.validation, self.recipe = training, validation, recipe
        self.size = len(training.examples)
        classes = len(training.card.classes)
        self.counts = np.bincount(training.labels, minlength=classes)[:classes]
        weights = np.maximum(self.counts, 1) ** -float(recipe.class_weights)
        weights /= np.average(weights, weights=self.counts)
        if training.card.sees_obscured:
            weights = np.append(weights, 1)
        self.weights = torch.tensor(weights, dtype=torch.float32)
        self.views = ChipViews(training, recipe)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if not self.recipe.balance:
            return np.resize(rng.permutation(self.size), count)
        groups = [f"{e.sample.event}/{e.label}" for e in self.training.examples]
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        labels = self.training.labels
        chance = (np.bincount(labels)[labels] * sizes[group]) ** (-self.recipe.balance / 2)
        return rng.choice(self.size, count, p=chance / chance.sum())

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        views = [self.views.labelled(rng, self.training.examples[index]) for index in chosen]
        return np.stack([chip for chip, _ in views]), np.array([label for _, label in views])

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

    def _predictions(self, network: Any, device: torch.device) -> dict[str, np.ndarray]:
        """Return the validation buildings' probabilities, for each basis."""
        run = TorchRuntime(network, [device])
        return {basis: self.validation.predict(run, basis) for basis in self.validation.bases}

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        return validation_figures(self.validation.labels, self._predictions(network, device))

    def make_cautious(self, network: torch.nn.Module) -> None:
        """Lower the first class's logit, so that it needs more evidence than the others."""
        linear = (layer for layer in network.modules() if isinstance(layer, torch.nn.Linear))
        head = next(layer for layer in linear if layer.out_features == len(self.weights))
        head.bias.data[0] -= self.recipe.caution

    def finish(self, network: Any, device: torch.device) -> None:
        """Add the lean, and note in the card what is calibrated and familiar."""
        if self.recipe.caution:
            self.make_cautious(network)
        card = self.training.card
        card.temperature = {
            basis: self.recipe.temperature or best_temperature(self.validation.labels, found)
            for basis, found in self._predictions(network, device).items()
        }
        card.familiar = self.training.familiar()


def validation_figures(truth: np.ndarray, by_basis: dict[str, np.ndarray]) -> dict[str, float]:
    """Return the loop's figures, given the probabilities of each basis."""
    scores = {}
    for basis, found in by_basis.items():
        matrix = metrics.confusion(truth, found.argmax(axis=1), found.shape[1])
        scores[f"macro_f1_{basis}"] = metrics.summary(matrix)["macro_f1"]
    loss = np.mean([_log_loss(truth, found) for found in by_basis.values()])
    return {"loss": float(loss), "score": float(np.mean([*scores.values()])), **scores}


def best_temperature(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the temperature that best calibrates some probabilities."""
    choices = np.geomspace(0.5, 4, 43)
    losses = [_log_loss(truth, tempered(probabilities, choice)) for choice in choices]
    return round(float(choices[np.argmin(losses)]), 3)


def _log_loss(truth: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(truth)), truth].clip(1e-9)).mean())
