"""Scores. All of those for classes come from one pooled confusion matrix, truth by prediction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..palette import title

__all__ = [
    "NAMES",
    "auc",
    "bootstrap",
    "calibration_error",
    "confusion",
    "detection_scores",
    "name_of",
    "per_class",
    "summary",
    "xview2",
]

NAMES = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "building_f1": "Building F1",
    "building_precision": "Building precision",
    "building_recall": "Building recall",
    "calibration_error": "Calibration error",
    "macro_f1": "Macro-F1",
    "mean_dice_without_background": "Mean Dice without background",
    "mean_iou": "Mean IoU",
    "mean_iou_without_background": "Mean IoU without background",
    "pixel_f1": "Pixel F1",
    "probability_rmse": "RMSE of the probability map",
    "no_change_rmse": "RMSE of no change",
    "area_spread": "Area spread over the simulator's",
    "xview2": "xView2 score",
}


def name_of(score: str) -> str:
    """Return the name of a score as people read it."""
    return NAMES.get(score, title(score).replace(" f1", " F1"))


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count pairs of true and predicted classes. Pairs with any other value are left out."""
    kept = (truth < classes) & (predicted < classes)
    pairs = truth[kept].astype(np.intp) * classes + predicted[kept]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def _ratio(top: Any, bottom: Any) -> np.ndarray:
    return np.asarray(
        np.divide(top, bottom, out=np.zeros(np.shape(top)), where=np.asarray(bottom) > 0)
    )


def per_class(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return each class's precision, recall, F1 (which is Dice), IoU and support."""
    right = np.diag(matrix)
    actual = matrix.sum(axis=1)
    called = matrix.sum(axis=0)
    return {
        "precision": _ratio(right, called),
        "recall": _ratio(right, actual),
        "f1": _ratio(2 * right, actual + called),
        "iou": _ratio(right, actual + called - right),
        "support": actual,
    }


def summary(matrix: np.ndarray, background: bool = False) -> dict[str, float]:
    """Return the overall scores. Means are over the classes that are present or predicted."""
    scores = per_class(matrix)
    seen = (matrix.sum(axis=0) + matrix.sum(axis=1)) > 0

    def mean(name: str, chosen: np.ndarray = seen) -> float:
        return float(_ratio(scores[name][chosen].sum(), chosen.sum()))

    result = {
        "accuracy": float(_ratio(np.trace(matrix), matrix.sum())),
        "macro_precision": mean("precision"),
        "macro_recall": mean("recall"),
        "macro_f1": mean("f1"),
        "mean_iou": mean("iou"),
    }
    if background:
        foreground = seen & (np.arange(len(matrix)) > 0)
        result["mean_iou_without_background"] = mean("iou", foreground)
        result["mean_dice_without_background"] = mean("f1", foreground)
    return result


def auc(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the area under the ROC curve, averaged over the classes, each against the rest."""
    from sklearn.metrics import roc_curve  # slow to import

    present = np.unique(truth)
    if len(present) < 2:
        return float("nan")
    # An interval needs hundreds of these, and roc_auc_score's checks take three times as long.
    curves = (roc_curve(truth == index, probabilities[:, index]) for index in present)
    areas = [np.trapezoid(true_rates, false_rates) for false_rates, true_rates, _ in curves]
    return float(np.mean(areas))


def calibration_error(truth: np.ndarray, probabilities: np.ndarray, bins: int = 10) -> float:
    """Return the expected gap between confidence and accuracy, over equal bins of confidence."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == truth)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, gaps)).sum() / len(truth))


def detection_scores(matched: float, truth: float, found: float) -> dict[str, float]:
    """Return the precision, recall and F1 with which whole buildings were found."""
    return {
        "building_precision": float(_ratio(matched, found)),
        "building_recall": float(_ratio(matched, truth)),
        "building_f1": float(_ratio(2 * matched, truth + found)),
    }


def xview2(matrix: np.ndarray) -> float:
    """Return the xView2 score from a 5 x 5 pixel confusion of no building and the four grades.

    A grade that the truth lacks has no F1, so the harmonic mean is over the other grades.
    """
    present = matrix[1:].sum(axis=1) > 0
    if not present.any():
        return float("nan")
    buildings = matrix[1:, 1:].sum()
    localisation = _ratio(2 * buildings, matrix[1:].sum() + matrix[:, 1:].sum())
    on_buildings = np.vstack([np.zeros(5), matrix[1:]])
    grades = per_class(on_buildings)["f1"][1:][present]
    return float(0.3 * localisation + 0.7 * len(grades) / (1 / (grades + 1e-6)).sum())


def bootstrap(
    parts: Sequence[Any], score: Callable[[Sequence[Any]], dict[str, float]], rounds: int = 500
) -> dict[str, list[float]]:
    """Return 95% intervals from resampling whole parts, one a place. One place gives none."""
    if len(parts) < 2:
        return {}
    draws = np.random.default_rng(0).integers(len(parts), size=(rounds, len(parts)))
    results = [score([parts[index] for index in draw]) for draw in draws]
    names = dict.fromkeys(name for result in results for name in result)
    values = {name: np.array([result.get(name, np.nan) for result in results]) for name in names}
    return {
        name: np.nanpercentile(column, [2.5, 97.5]).tolist()
        for name, column in values.items()
        if np.isfinite(column).any()
    }
