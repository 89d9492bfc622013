"""What people or a layer say of some buildings, and how well probabilities agree with that."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

__all__ = ["Labels", "clearly_helps", "scores"]

_RESAMPLES = 400
_SURE = 0.75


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


def _on_one_scale(values: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return (n, classes) values, summed into undamaged and damaged if some labels say no more."""
    if allowed.sum(axis=1).max() > 1:
        return np.column_stack([values[:, 0], values[:, 1:].sum(axis=1)])
    return values.astype(float)


def _one_hot(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.eye(values.shape[1])[values.argmax(axis=1)])


def _mean_f1(truth: np.ndarray, said: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the mean F1 of the classes that occur, for each row of `times` that a label counts.

    `truth` is one-hot. Where `said` holds probabilities, each counts as a part of an answer.
    """
    true, right = times @ truth, times @ (truth * said)
    f1 = 2 * right / np.maximum(true + times @ said, 1e-9)
    return np.asarray(f1.sum(axis=-1) / np.count_nonzero(true, axis=-1))


def scores(chances: np.ndarray, allowed: np.ndarray) -> dict[str, float]:
    """Return macro-F1, over the classes that the labels have, and accuracy."""
    truth = _on_one_scale(_one_hot(allowed), allowed)
    called = _on_one_scale(_one_hot(chances), allowed)
    return {
        "macro_f1": float(_mean_f1(truth, called, np.ones(len(truth)))),
        "accuracy": float((truth * called).sum() / len(truth)),
    }


def clearly_helps(before: np.ndarray, after: np.ndarray, allowed: np.ndarray) -> bool:
    """Tell whether a score rises, and not by luck.

    Luck is judged by resampling the labels. That uses the F1 of the probabilities themselves,
    which with few labels is much steadier than the F1 of the grades.
    """
    old, new = scores(before, allowed), scores(after, allowed)
    if all(new[name] <= old[name] for name in new):
        return False
    truth, count = _on_one_scale(_one_hot(allowed), allowed), len(allowed)
    times = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    was, now = (_mean_f1(truth, _on_one_scale(c, allowed), times) for c in (before, after))
    return bool(np.mean(now > was + 1e-9) >= _SURE)
