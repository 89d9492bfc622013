"""Tries what some labels would teach about an assessment, from its stored features alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely

from ..errors import DatasetError
from ..geodesy import to_metres
from ..grading import labels as agreement
from ..grading.adaptation import Learner
from ..grading.labels import Labels
from ..layers import usable
from ..layers.places import places
from ..palette import CHANCE_COLUMNS, GRADES
from .lessons import Lesson, Lessons
from .stored import StoredAssessment

__all__ = ["MIN_LABELS", "Learning", "Trial", "has_features"]

MIN_LABELS = 10
_PLACE_M = 30
_FOLDS = 5
_GOOD_ENOUGH = 0.9


def _cross_validated(
    learner: Learner, taught: Labels, tested: Labels, neighbours: bool
) -> np.ndarray:
    """Return the probabilities of the `tested` buildings, from fits to labels of other places."""
    points = shapely.points(learner.positions[tested.rows])
    folds = places(shapely.buffer(points, _PLACE_M, quad_segs=1)) % _FOLDS
    result = np.empty(tested.allowed.shape)
    for fold in np.unique(folds):
        held = tested.rows[folds == fold]
        others = taught.only(~np.isin(taught.rows, held))
        result[folds == fold] = learner.grade(others, held, neighbours)
    return result


@dataclass(frozen=True)
class Trial:
    """How well the present and the learned classes agree with labels that they did not see."""

    labels: Labels
    before: dict[str, float]
    after: dict[str, float]
    helps: bool
    neighbours: bool
    """Whether to use the neighbours. A model file cannot carry that, so it must earn its place."""

    @classmethod
    def of(cls, learner: Learner, labels: Labels, before: np.ndarray) -> Trial:
        """Cross-validate by place, and compare with the labelled buildings' present chances."""
        alone = _cross_validated(learner, labels, labels, neighbours=False)
        together = _cross_validated(learner, labels, labels, neighbours=True)
        has_room = agreement.scores(alone, labels.allowed)["accuracy"] < _GOOD_ENOUGH
        neighbours = has_room and agreement.clearly_helps(alone, together, labels.allowed)
        after = together if neighbours else alone
        return cls(
            labels,
            before=agreement.scores(before, labels.allowed),
            after=agreement.scores(after, labels.allowed),
            helps=agreement.clearly_helps(before, after, labels.allowed),
            neighbours=neighbours,
        )


def has_features(assessment: StoredAssessment) -> bool:
    features = assessment.features
    if features is None or not features.values.shape[1]:
        return False
    return bool(np.isfinite(features.probabilities).any())


class Learning:
    """The learner of one column of an assessment that `has_features`: `damage`, or a user's own."""

    def __init__(
        self, assessment: StoredAssessment, column: str = "damage", classes: Sequence[str] = GRADES
    ) -> None:
        self.assessment, self.column, self.classes = assessment, column, list(classes)
        self._table, self._features = assessment.buildings, assessment.features
        self.ids = self._table["building_id"].to_numpy(np.int64)
        self.lessons = Lessons.read(assessment.folder) if column == "damage" else None

    @cached_property
    def learner(self) -> Learner:
        assert self._features is not None
        points = shapely.centroid(usable(self._table.geometry.to_numpy()))
        (points,) = to_metres([points], self.assessment.crs, self.assessment.grid.unit)
        positions = np.nan_to_num(shapely.bounds(points)[:, :2], posinf=0, neginf=0)
        chances = self._features.probabilities
        if self.column != "damage":
            even = np.full(len(self.classes), 1 / len(self.classes))
            chances = np.where(np.isnan(chances[:, :1]), np.nan, even)
        return Learner(self._features.values, positions, chances)

    def lesson(self, history: pd.DataFrame, layer: Labels | None = None) -> Lesson:
        """Return all that is known: a layer's labels, and over them people's latest verdicts.

        With no new layer, the labels of the layer that was last learned from still hold.
        """
        if layer is None and self.lessons:
            layer = self.lessons.steps[-1].labels(self.ids, layer_only=True)
        latest = history.groupby("building_id")["verdict"].last()
        rows = pd.Index(self.ids).get_indexer(latest.index)
        allowed = np.zeros((len(self.ids), len(self.classes)), bool)
        allowed[rows[rows >= 0]] = latest.to_numpy(str)[rows >= 0, None] == self.classes
        from_layer = np.asarray(~allowed.any(axis=1))
        if layer is not None:
            unjudged = layer.only(from_layer[layer.rows])
            allowed[unjudged.rows] = unjudged.allowed
        known = allowed.any(axis=1) & self.learner.graded
        return Lesson(self.ids[known], allowed[known], from_layer[known])

    def labels(self, lesson: Lesson) -> Labels:
        """Return a lesson's labels on the buildings that can be learned from now."""
        labels = lesson.labels(self.ids)
        return labels.only(self.learner.graded[labels.rows])

    def trial(self, lesson: Lesson, source: str = "the reviews") -> Trial:
        """Cross-validate by place. Raise `DatasetError` if the labels are too few or all alike."""
        labels = self.labels(lesson)
        self._require_mix(labels, source)
        if self.column != "damage":
            before = np.broadcast_to(labels.allowed.mean(axis=0), labels.allowed.shape)
        elif self.lessons:
            # The present grades have seen some of these labels, so they are cross-validated too.
            last = self.lessons.steps[-1]
            before = _cross_validated(self.learner, self.labels(last), labels, last.neighbours)
        else:
            before = self._table[list(CHANCE_COLUMNS)].to_numpy(float)[labels.rows]
        return Trial.of(self.learner, labels, before)

    def _require_mix(self, labels: Labels, source: str) -> None:
        if len(labels) < MIN_LABELS:
            raise DatasetError(
                f"Only {len(labels)} assessed buildings have a label in {source}; "
                f"review or give at least {MIN_LABELS}."
            )
        undamaged = labels.allowed[:, 0]
        if self.column == "damage" and (undamaged.all() or not undamaged.any()):
            kind = "damaged" if undamaged.all() else "undamaged"
            raise DatasetError(
                f"No building is {kind} in {source}, so one grade for all would score well; "
                "add some that are."
            )
        if labels.allowed.all(axis=0).any():
            raise DatasetError(
                f"All buildings have the same {self.column} in {source}; add some that differ."
            )
