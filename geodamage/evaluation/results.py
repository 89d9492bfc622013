"""What an evaluation found, as figures that can be printed, stored and drawn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from . import metrics

__all__ = ["Evaluation", "Section", "Tally", "classified", "pooled"]

FORMAT = 1
_HEADLINE = {
    "spread": ("probability_rmse", "no_change_rmse", "area_spread"),
    "outlines": ("building_f1", "pixel_f1"),
    "mask": ("mean_iou_without_background", "accuracy", "xview2"),
    "classes": ("building_f1", "accuracy", "macro_f1", "auc", "calibration_error", "xview2"),
}


@dataclass
class Tally:
    """One place's counts. Tallies add up."""

    matrix: np.ndarray
    extra: np.ndarray = field(default_factory=lambda: np.zeros(0))
    truth: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    probabilities: np.ndarray | None = None


def pooled(tallies: Sequence[Tally]) -> Tally:
    chances = [tally.probabilities for tally in tallies if tally.probabilities is not None]
    return Tally(
        np.sum([tally.matrix for tally in tallies], axis=0),
        np.sum([tally.extra for tally in tallies], axis=0),
        np.concatenate([tally.truth for tally in tallies]),
        np.concatenate(chances) if chances else None,
    )


def classified(truth: np.ndarray, probabilities: np.ndarray) -> Tally:
    matrix = metrics.confusion(truth, probabilities.argmax(axis=1), probabilities.shape[1])
    return Tally(matrix, truth=truth, probabilities=probabilities)


@dataclass
class Section:
    """The scores of one thing, such as a model working from both dates."""

    name: str
    classes: list[str]
    places: list[Tally]
    background: bool = False
    """Whether class 0 is background, and so left out of some means."""
    more: Callable[[Tally], dict[str, float]] | None = None
    counts: dict[str, int] = field(default_factory=dict)
    by_original: dict[str, list[int]] = field(default_factory=dict)
    """Predictions by the label that each example had before any label map."""
    galleries: dict[str, list[tuple[str, np.ndarray]]] = field(default_factory=dict)

    @cached_property
    def total(self) -> Tally:
        return pooled(self.places)

    def _score(self, tallies: Sequence[Tally]) -> dict[str, float]:
        tally = pooled(tallies)
        scores = {
            **(self.more(tally) if self.more else {}),
            **metrics.summary(tally.matrix, self.background),
        }
        if tally.probabilities is not None:
            enough = len(tally.truth) > 0
            scores["auc"] = metrics.auc(tally.truth, tally.probabilities)
            scores["calibration_error"] = (
                metrics.calibration_error(tally.truth, tally.probabilities) if enough else math.nan
            )
        return scores

    @cached_property
    def scores(self) -> dict[str, float]:
        return {
            name: value for name, value in self._score(self.places).items() if not math.isnan(value)
        }

    @cached_property
    def intervals(self) -> dict[str, list[float]]:
        """95% intervals from resampling whole places."""
        return metrics.bootstrap(
            self.places, self._score, 500 if len(self.total.truth) < 20_000 else 200
        )

    @property
    def headline(self) -> dict[str, float]:
        kind = "outlines" if "pixel_f1" in self.scores else "mask" if self.background else "classes"
        names = _HEADLINE["spread" if "probability_rmse" in self.scores else kind]
        return {name: self.scores[name] for name in names if name in self.scores}

    def as_json(self) -> dict[str, Any]:
        matrix = self.total.matrix
        always = np.zeros_like(matrix)
        always[:, matrix.sum(axis=1).argmax()] = matrix.sum(axis=1)
        by_class = metrics.per_class(matrix)
        wrong = sorted(
            ((int(n), a, b) for (a, b), n in np.ndenumerate(matrix) if a != b and n), reverse=True
        )
        return {
            "classes": self.classes,
            "confusion": matrix.tolist(),
            "places": len(self.places),
            "scores": self.scores,
            "intervals": self.intervals,
            "majority_baseline": metrics.summary(always, self.background),
            "per_class": {
                c: {k: v[i].item() for k, v in by_class.items()} for i, c in enumerate(self.classes)
            },
            "most_confused": [
                {"truth": self.classes[a], "predicted": self.classes[b], "count": n}
                for n, a, b in wrong[:8]
            ],
            "counts": self.counts,
            "by_original_label": self.by_original,
        }


@dataclass
class Evaluation:
    """The result of `geodamage.evaluate`."""

    title: str
    sections: list[Section]
    notes: list[str] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    folder: Path | None = None

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Every score, by section."""
        return {section.name: section.scores for section in self.sections}

    def headline(self) -> dict[str, float]:
        """Return the main scores under names fit for a model's card."""
        return {
            f"{metrics.NAMES[name]}, {s.name}": round(value, 4)
            for s in self.sections
            for name, value in s.headline.items()
        }

    def as_json(self) -> dict[str, Any]:
        sections = {section.name: section.as_json() for section in self.sections}
        return {
            "format": FORMAT,
            "title": self.title,
            "notes": self.notes,
            "sections": sections,
            "history": self.history,
        }

    def summary(self) -> str:
        lines = [self.title]
        for section in self.sections:
            lines.append(f"{section.name}:")
            for name, value in section.headline.items():
                interval = section.intervals.get(name)
                lines.append(
                    f"  {metrics.NAMES[name]:<30}{value:.3f}"
                    + (f"  ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")
                )
            lines += [f"  {name:<30}{count:,}" for name, count in section.counts.items()]
        written = (
            [f"evaluation.json and evaluation.html are in {self.folder}"] if self.folder else []
        )
        return "\n".join([*lines, *self.notes, *written])
