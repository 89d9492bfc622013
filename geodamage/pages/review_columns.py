"""One column under review: its verdicts so far, who disagrees, and what they have taught."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..assessment.learning import MIN_LABELS, Learning, Trial, has_features
from ..assessment.lessons import Lesson
from ..assessment.reviews import now
from ..assessment.stored import StoredAssessment
from ..errors import DatasetError
from ..palette import CHANCE_COLUMNS, UNSURE
from .review_messages import Progress

__all__ = ["Column"]

_FIELDS = ["building_id", "verdict", "reviewer", "sample", "reviewed_at"]


class Column:
    """`damage`, or a column of the user's own. Its `history` is replaced, and never changed."""

    def __init__(
        self, assessment: StoredAssessment, name: str, classes: Sequence[str], history: pd.DataFrame
    ) -> None:
        self.name, self.classes = name, list(classes)
        known = history[history["building_id"].isin(assessment.buildings["building_id"])]
        self.history = pd.DataFrame(known[_FIELDS]).astype({"building_id": np.int64})
        self._table = assessment.buildings
        self._ids = self._table["building_id"].to_numpy(np.int64)
        self.learning = Learning(assessment, name, classes) if has_features(assessment) else None
        self._lock = threading.Lock()
        self._graded: tuple[pd.DataFrame, np.ndarray] | None = None
        self._tried: tuple[pd.DataFrame, Progress] | None = None

    def add(
        self, fids: list[int], ids: list[int], verdicts: list[str], reviewer: str, sample: bool
    ) -> None:
        values = dict(zip(_FIELDS, [ids, verdicts, reviewer, sample, now()], strict=True))
        new = pd.DataFrame(values, fids)
        self.history = pd.concat([self.history, new]) if len(self.history) else new

    def verdicts(self) -> np.ndarray:
        """Return each building's latest verdict, or an empty text."""
        latest = self.history.drop_duplicates("building_id", keep="last")
        verdicts = np.full(len(self._ids), "", object)
        verdicts[pd.Index(self._ids).get_indexer(latest["building_id"])] = latest["verdict"]
        return verdicts

    def judged(self, chosen: pd.Series) -> np.ndarray:
        """Tell which buildings have one of the `chosen` verdicts of the history."""
        return np.isin(self._ids, self.history["building_id"][chosen.fillna(False).astype(bool)])

    def opinions(self) -> pd.DataFrame:
        """Return each reviewer's latest verdict on each building, oldest first."""
        return self.history.drop_duplicates(["building_id", "reviewer"], keep="last")

    def disputed(self) -> np.ndarray:
        """Return the ids of the buildings on which reviewers disagree."""
        opinions = self.opinions()
        different = opinions[opinions["verdict"] != UNSURE].groupby("building_id")["verdict"]
        counts = different.nunique()
        return np.asarray(counts.index[counts > 1])

    def chances(self) -> np.ndarray:
        """Return each building's probabilities after all verdicts so far, or NaN if it has none."""
        if self.learning is None:
            if self.name == "damage":
                return np.asarray(self._table[list(CHANCE_COLUMNS)], float)
            return np.full((len(self._ids), len(self.classes)), np.nan)
        with self._lock:
            history = self.history
            if self._graded is None or self._graded[0] is not history:
                labels = self.learning.labels(self.learning.lesson(history))
                self._graded = history, self.learning.learner.grade(labels)
            return self._graded[1]

    def lesson(self) -> tuple[Learning, Lesson, Trial]:
        """Return what the verdicts so far teach. Raise `DatasetError` if they are too few."""
        if self.learning is None:
            raise DatasetError("Nothing has been learned yet; press Prepare first.")
        lesson = self.learning.lesson(self.history)
        return self.learning, lesson, self.learning.trial(lesson)

    def progress(self) -> Progress:
        """Return the cross-validated gain, in words."""
        if self.learning is None:
            text = "To learn from your verdicts, the model must first look at the buildings again."
            return Progress(text, can_prepare=True)
        history = self.history
        if self._tried is None or self._tried[0] is not history:
            self._tried = history, self._progress(self.learning)
        return self._tried[1]

    def _progress(self, learning: Learning) -> Progress:
        is_adapted = learning.lessons is not None
        try:
            trial = self.lesson()[2]
        except DatasetError:
            text = f"The gain is measured once {MIN_LABELS} buildings have a verdict"
            mix = "damaged and undamaged" if self.name == "damage" else "different ones"
            return Progress(f"{text}, with {mix} among them.", can_undo=is_adapted)
        present = "the present grades" if self.name == "damage" else "a guess"
        text = (
            f"Tested on {len(trial.labels):,} verdicts that it had not seen, the model now gets "
            f"{trial.after['accuracy']:.0%} right, against {trial.before['accuracy']:.0%} for "
            f"{present}. Macro-F1, which weighs all classes alike, goes from "
            f"{trial.before['macro_f1']:.2f} to {trial.after['macro_f1']:.2f}."
        )
        if not trial.helps:
            text += " That is no clear gain yet."
        return Progress(text, can_keep=trial.helps or self.name != "damage", can_undo=is_adapted)
