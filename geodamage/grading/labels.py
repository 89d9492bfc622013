"""What people or a layer say of some buildings, and how well probabilities agree with that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

__all__ = ["Labels", "clearly_helps", "macro_f1", "scores"]

_RESAMPLES = 200
_SURE = 0.9


@dataclass(frozen=True)
class Labels:
    """Labelled buildings. A label such as "damaged" allows several classes."""

    rows: np.ndarray
    allowed: np.ndarray
    """(labels, classes) booleans: the classes that fit each label."""

    @classmethod
    def of(cls, allowed: np.ndarray) -> Labels:
        """Return the labels in a table with a row for every building."""
        rows = np.flatnonzero(allowed.any(axis=1))
        return cls(rows, allowed[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: np.ndarray) -> Labels:
        return Labels(self.rows[chosen], self.allowed[chosen])


def _truth_and_call(chances: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's class and the predicted one."""
    truth, called = allowed.argmax(axis=1), chances.argmax(axis=1)
    if allowed.sum(axis=1).max() > 1:
        # Some labels say only "damaged", so all are scored as damaged or not.
        return truth.clip(0, 1), called.clip(0, 1)
    return truth, called


def macro_f1(truth: np.ndarray, called: np.ndarray) -> float:
    """Return the mean F1 of the classes that occur in the truth.

    It is scored hundreds of times for each refit, and scikit-learn's takes 100 times as long.
    """
    classes = int(truth.max()) + 1
    right = np.bincount(truth[truth == called], minlength=classes)
    true = np.bincount(truth)
    said = np.bincount(called, minlength=classes)[:classes]
    present = true > 0
    return float(np.mean(2 * right[present] / (true + said)[present]))


def scores(chances: np.ndarray, allowed: np.ndarray) -> dict[str, float]:
    """Return macro-F1 and accuracy."""
    truth, called = _truth_and_call(chances, allowed)
    return {"macro_f1": macro_f1(truth, called), "accuracy": float(np.mean(truth == called))}


def clearly_helps(before: np.ndarray, after: np.ndarray, allowed: np.ndarray) -> bool:
    """Tell whether macro-F1 rises in nearly every resample of the labels, and so not by luck."""
    truth, old = _truth_and_call(before, allowed)
    new = _truth_and_call(after, allowed)[1]
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(truth), size=len(truth)) for _ in range(_RESAMPLES))
    wins = [macro_f1(truth[d], new[d]) > macro_f1(truth[d], old[d]) for d in draws]
    return bool(np.mean(wins) >= _SURE)
