"""What an evaluation found, as figures that can be printed, stored and drawn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..palette import GRADES
from . import metrics

__all__ = ["Evaluation", "Gallery", "Section", "Tally", "classified", "pooled", "score_text"]

FORMAT = 2
Gallery = list[tuple[str, np.ndarray]]
"""Pictures, each after its caption."""
_DETECTION = ("building_recall", "building_precision")
_HEADLINE = {
    "spread": ("probability_rmse", "no_change_rmse", "area_spread"),
    "outlines": ("building_f1", "pixel_f1"),
    "mask": ("mean_iou_without_background", "accuracy", "xview2"),
    "classes": ("building_f1", "accuracy", "macro_f1", "auc", "calibration_error", "xview2"),
}


def score_text(score: float | None) -> str:
    """Return a score as text. One that could not be measured is n/a."""
    return "n/a" if score is None else f"{score:.3f}"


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
    places: list[Tally] = field(repr=False)
    background: bool = False
    """Whether class 0 is background, and so left out of some means."""
    more: Callable[[Tally], dict[str, float]] | None = None
    counts: dict[str, int] = field(default_factory=dict)
    by_original: dict[str, list[int]] = field(default_factory=dict)
    """Predictions by the label that each example had before any label map."""
    galleries: dict[str, Gallery] = field(default_factory=dict, repr=False)
    key: dict[str, str] = field(default_factory=dict)
    """The colour of each class, where the galleries show masks."""
    lead: str = ""
    """The main finding, in a sentence or two."""

    @cached_property
    def total(self) -> Tally:
        return pooled(self.places)

    def _score(self, tallies: Sequence[Tally]) -> dict[str, float]:
        tally = pooled(tallies)
        scores = self.more(tally) if self.more else {}
        of_classes = metrics.summary(tally.matrix, self.background)
        if not tally.matrix.any():
            return scores | dict.fromkeys(of_classes, math.nan)
        scores |= of_classes
        if tally.probabilities is not None:
            scores["auc"] = metrics.auc(tally.truth, tally.probabilities)
            scores["calibration_error"] = metrics.calibration_error(
                tally.truth, tally.probabilities
            )
        return scores

    @cached_property
    def all_scores(self) -> dict[str, float | None]:
        """Every score, with None for one that this truth cannot measure."""
        found = self._score(self.places)
        return {name: None if math.isnan(value) else float(value) for name, value in found.items()}

    @cached_property
    def scores(self) -> dict[str, float]:
        """The scores that could be measured."""
        return {name: value for name, value in self.all_scores.items() if value is not None}

    @cached_property
    def intervals(self) -> dict[str, list[float]]:
        """95% intervals from resampling whole places."""
        return metrics.bootstrap(
            self.places, self._score, 500 if len(self.total.truth) < 20_000 else 200
        )

    @property
    def _main_names(self) -> tuple[str, ...]:
        if "probability_rmse" in self.all_scores:
            return _HEADLINE["spread"]
        if "pixel_f1" in self.all_scores:
            return _HEADLINE["outlines"]
        return _HEADLINE["mask" if self.background else "classes"]

    @property
    def headline(self) -> dict[str, float]:
        return {name: self.scores[name] for name in self._main_names if name in self.scores}

    def by_class(self) -> dict[str, dict[str, Any]]:
        """Return each class's scores, with None for one that has nothing to be measured on."""
        matrix = self.total.matrix
        in_truth = matrix.sum(axis=1) > 0
        predicted = matrix.sum(axis=0) > 0
        defined = {"precision": predicted, "recall": in_truth, "f1": in_truth, "iou": in_truth}
        scores = metrics.per_class(matrix)
        return {
            name: {
                **{k: scores[k][i].item() if known[i] else None for k, known in defined.items()},
                "support": scores["support"][i].item(),
            }
            for i, name in enumerate(self.classes)
        }

    def tables(self) -> list[pd.DataFrame]:
        """Return the main scores, then those of each class, as text for people to read."""
        names = [name for name in (*_DETECTION, *self._main_names) if name in self.all_scores]
        main = pd.DataFrame(
            {
                "Score": [score_text(self.all_scores[name]) for name in names],
                "95% interval": [
                    " to ".join(map(score_text, self.intervals.get(n, ()))) for n in names
                ],
            },
            [metrics.name_of(name) for name in names],
        )
        classes = {
            name: {
                "Precision": score_text(scores["precision"]),
                "Recall": score_text(scores["recall"]),
                "F1": score_text(scores["f1"]),
                "In the truth": f"{scores['support']:,}",
            }
            for name, scores in self.by_class().items()
        }
        return [main, pd.DataFrame.from_dict(classes, "index")]

    def remarks(self) -> list[str]:
        """Return the counts behind the scores, and what makes a score less than it seems."""
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        remarks = [f"Counts: {counts}."] if counts else []
        if "missed" in self.counts:
            remarks.append("The scores of each class are of matched, assessed buildings only.")
        by_class = self.by_class()
        for name, scores in by_class.items():
            if scores["recall"] is None and scores["precision"] is not None:
                remarks.append(f"The truth has no {name}. It was predicted, so it is 0 in means.")
        absent = [grade for grade in GRADES if by_class.get(grade, {}).get("support") == 0]
        if absent and "xview2" in self.scores:
            remarks.append(
                f"The xView2 score leaves out {' and '.join(absent)}, which the truth lacks (n/a), "
                "so do not compare it with scores over all four grades."
            )
        return remarks

    def as_json(self) -> dict[str, Any]:
        matrix = self.total.matrix
        always = np.zeros_like(matrix)
        always[:, matrix.sum(axis=1).argmax()] = matrix.sum(axis=1)
        wrong = sorted(
            ((int(n), a, b) for (a, b), n in np.ndenumerate(matrix) if a != b and n), reverse=True
        )
        return {
            "lead": self.lead,
            "classes": self.classes,
            "confusion": matrix.tolist(),
            "places": len(self.places),
            "scores": self.scores,
            "intervals": self.intervals,
            "majority_baseline": metrics.summary(always, self.background),
            "per_class": self.by_class(),
            "most_confused": [
                {"truth": self.classes[a], "predicted": self.classes[b], "count": n}
                for n, a, b in wrong[:8]
            ],
            "counts": self.counts,
            "by_original_label": self.by_original,
        }


@dataclass(repr=False)
class Evaluation:
    """The result of `geodamage.evaluate`. A notebook shows it as short tables."""

    title: str
    sections: list[Section]
    notes: list[str] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    folder: Path | None = None
    errors: pd.DataFrame | None = None
    """For an assessment, a GeoDataFrame with a row for each error."""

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
        """Return the findings as `geodamage evaluate` prints them."""
        parts = [section.lead for section in self.sections if section.lead]
        parts.append(self.title)
        for section in self.sections:
            tables = [table.to_string(col_space=10) for table in section.tables()]
            parts += [f"{section.name.capitalize()}:\n{tables[0]}", tables[1]]
            parts.append("\n".join(section.remarks()))
        parts.append("\n".join(self.notes))
        if self.folder:
            layer = "" if self.errors is None else " The errors are in errors.gpkg."
            parts.append(f"evaluation.html and evaluation.json are in {self.folder}.{layer}")
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{escape(self.title)}</b></p>"]
        for section in self.sections:
            parts.append(f"<p>{escape(section.lead or section.name.capitalize())}</p>")
            parts += [table.to_html() for table in section.tables()]
            parts += [f"<p>{escape(remark)}</p>" for remark in section.remarks()]
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        return "\n".join(parts)
