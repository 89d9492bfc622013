"""The classify task for a frozen encoder: its heads learn from cached tokens, in seconds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..datasets.samples import Sample
from ..grading import appearance
from ..networks import Card
from ..networks.token_encoder import TOKEN_STEP
from ..networks.token_grader import Reading
from ..progress import track
from .classification import best_temperature, validation_figures
from .recipes import Recipe
from .token_cache import UNKNOWN, TokenCache

__all__ = ["TokenClassification"]

_COLUMNS = ("label", "clutter", "date")
_SMOOTHING = 0.02
_ROWS_TO_STANDARDISE, _ROWS_TO_DESCRIBE = 512, 6000


class _Rows:
    """The views of some samples as one table. Tokens stay on disk until a batch asks for them."""

    def __init__(self, samples: Sequence[Sample], cache: TokenCache, training: bool) -> None:
        samples = [sample for sample in samples if any(sample.labels)]
        self.tables = [cache.table(s, training) for s in track(samples, "features", len(samples))]
        sizes = [len(table) for table in self.tables]
        self.places = [(table, row) for table, size in enumerate(sizes) for row in range(size)]
        self.event = np.repeat([sample.event for sample in samples], sizes)
        self.place = np.repeat([sample.place for sample in samples], sizes)
        self.columns = {
            name: np.concatenate([table[name] for table in self.tables])
            for name in (self.tables[0].dtype.names or () if self.tables else ())
            if name != "tokens"
        }

    def batch(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tokens, and beside them each row's `_COLUMNS` and then its cover."""
        places = (self.places[row] for row in rows)
        tokens = np.stack([self.tables[table]["tokens"][row] for table, row in places])
        facts = np.column_stack([self.columns[name][rows] for name in (*_COLUMNS, "cover")])
        return tokens, facts.astype(np.float32)

    def readings(self, body: Any, rows: np.ndarray) -> Iterator[Reading]:
        for start in range(0, len(rows), 128):
            arrays = self.batch(rows[start : start + 128])
            tokens, facts = (torch.from_numpy(a).to(body.gain.device) for a in arrays)
            with torch.no_grad():
                reading = _read(body, tokens, facts, torch.float32)
            yield reading


def _read(body: Any, tokens: torch.Tensor, facts: torch.Tensor, dtype: torch.dtype) -> Reading:
    dates = [date.to(dtype).mul_(TOKEN_STEP) for date in tokens.unbind(1)]
    reading: Reading = body.read(dates, facts[:, len(_COLUMNS) :])
    return reading


def _mean_where(losses: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    return (losses * chosen).sum() / chosen.sum().clamp(min=1)


class TokenClassification:
    """Gives the loop its data, loss and score, and completes the network afterwards."""

    def __init__(
        self, training: Sequence[Sample], validation: Sequence[Sample], cache: TokenCache
    ) -> None:
        self.card: Card = cache.card
        self.recipe: Recipe = cache.recipe
        self.training = _Rows(training, cache, training=True)
        self.validation = _Rows(validation, cache, training=False)
        self.size = len(self.training.places)
        self.chance = self._chances(training)

    def _chances(self, samples: Sequence[Sample]) -> np.ndarray:
        """Weigh each (event, label) by a power of its number of buildings, however many views."""
        rows, classes = self.training, self.card.classes
        true_labels = rows.columns["true_label"]
        weights = np.ones(self.size)
        for event in np.unique(rows.event):
            labels = [label for s in samples if s.event == event for label in s.labels]
            for number, name in enumerate(classes):
                group = (rows.event == event) & (true_labels == number)
                weights[group] = labels.count(name) ** (1 - self.recipe.balance) / max(
                    group.sum(), 1
                )
        graded = (true_labels != UNKNOWN) & (true_labels < len(classes))
        weights[graded] /= weights[graded].mean()
        return np.asarray(weights / weights.sum())

    def _spread_out(self, chosen: np.ndarray, count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:count])

    def prepare(self, network: Any) -> None:
        """Standardise the tokens for the heads."""
        rows = self._spread_out(np.ones(self.size, bool), _ROWS_TO_STANDARDISE)
        tokens = torch.from_numpy(self.training.batch(rows)[0][:, 0]).flatten(0, 1) * TOKEN_STEP
        network.body.centre.copy_(tokens.mean(0))
        network.body.gain.copy_(1 / tokens.std(0).clamp(min=TOKEN_STEP))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.choice(self.size, count, p=self.chance)

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.training.batch(chosen)

    def loss(self, network: Any, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        kind = inputs.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        reading = _read(network.body, inputs, targets, dtype)
        label, clutter, date = targets[:, : len(_COLUMNS)].long().unbind(1)

        def grade_loss(heads: list[torch.Tensor] | None, truth: torch.Tensor) -> Any:
            """Each head learns the whole task alone, so that their errors differ."""
            losses = (
                F.cross_entropy(logits, truth, reduction="none", label_smoothing=_SMOOTHING)
                for logits in heads or ()
            )
            return sum(_mean_where(values, label != UNKNOWN) for values in losses)

        def clutter_loss(logits: torch.Tensor) -> torch.Tensor:
            losses = F.binary_cross_entropy_with_logits(
                logits[:, 0], clutter.float(), reduction="none"
            )
            return _mean_where(losses, clutter != UNKNOWN)

        grades = label.clamp(min=0)
        loss = grade_loss(reading.later, grades) + grade_loss(reading.pair, grades)
        loss += self.recipe.intact * grade_loss(reading.earlier, torch.zeros_like(label))
        loss += 0.3 * clutter_loss(reading.clutter)
        if reading.clutter_by_date:
            later, earlier = reading.clutter_by_date
            loss += 0.3 * clutter_loss(torch.where(date[:, None] == 0, later, earlier))
        return torch.as_tensor(loss)

    def _predictions(self, network: Any) -> dict[str, np.ndarray]:
        """Return the validation buildings' probabilities, for each basis."""
        body, classes = network.body, len(self.card.classes)
        readings = list(self.validation.readings(body, np.arange(len(self.validation.places))))
        found = {}
        for basis in self.card.bases:
            logits = [body.mean_of(r.later if basis == "post" else r.pair) for r in readings]
            found[basis] = torch.cat(logits)[:, :classes].softmax(1).cpu().numpy()
        return found

    def validate(self, network: Any, device: torch.device) -> dict[str, float]:
        return validation_figures(self.validation.columns["label"], self._predictions(network))

    def finish(self, network: Any, device: torch.device) -> None:
        """Add the lean and the features, and note in the card what is calibrated and familiar."""
        body, rows, card = network.body, self.training, self.card
        body.lean[0] = -self.recipe.caution
        truth = self.validation.columns["label"]
        card.temperature = {
            basis: self.recipe.temperature or best_temperature(truth, found)
            for basis, found in self._predictions(network).items()
        }
        label = rows.columns["label"]
        real = (label == rows.columns["true_label"]) & (label != UNKNOWN) & ~rows.columns["plain"]
        chosen = self._spread_out(real & (label < len(card.classes)), _ROWS_TO_DESCRIBE)
        groups = [reading.groups for reading in rows.readings(body, chosen)]
        for name in groups[0]:
            body.components[name].fit(torch.cat([group[name] for group in groups]))
        body.components["colour"].fit(torch.from_numpy(rows.columns["colours"][chosen]).to(device))
        card.features = body.feature_count
        card.rejects_outlines = bool((rows.columns["clutter"] == 1).any())
        plain = np.flatnonzero(rows.columns["plain"] & (label < len(card.classes)))
        novelty = [
            body.components["appearance"].novelty(reading.groups["appearance"])
            for reading in rows.readings(body, plain)
        ]
        card.familiar = appearance.familiar_ranges(rows.columns["traits"][plain], rows.place[plain])
        card.novelty = appearance.usual_novelty(torch.cat(novelty).cpu().numpy(), rows.place[plain])
        body.usual_novelty[0] = card.novelty
        body.novel_lean[0] = -self.recipe.novel_caution
