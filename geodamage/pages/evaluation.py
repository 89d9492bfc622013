"""`evaluation.html`: scores, charts and galleries in one self-contained page."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from ..evaluation import metrics
from ..evaluation.results import Evaluation, Section, score_text
from ..palette import GRADE_COLOURS, GRADES, class_colours
from .pictures import data_url, jpeg
from .rendering import render

__all__ = ["render_evaluation"]


def _panels(count: int, height: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure((9, height), layout="constrained")
    return figure, figure.subplots(1, count)


def _png(figure: Figure) -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=110)
    return data_url(data.getvalue(), "png")


def _short(count: int) -> str:
    if count >= 1e6:
        return f"{count / 1e6:.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 1e4 else str(count)


def _matrices(matrix: np.ndarray, classes: list[str]) -> Figure:
    figure, axes = _panels(2, 4.2)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    for axis, values, heading in zip(
        axes, (matrix, shares), ("Counts", "Share of each true class"), strict=True
    ):
        axis.imshow(values, cmap="Blues", vmin=0)
        axis.set_xticks(range(len(classes)), classes, rotation=35, ha="right")
        axis.set_yticks(range(len(classes)), classes)
        axis.set(title=heading, xlabel="Predicted", ylabel="True")
        for (row, col), value in np.ndenumerate(values if len(classes) <= 12 else []):
            text = _short(value)
            if values is shares:
                text = f"{value:.2f}" if matrix[row].any() else "n/a"
            colour = "white" if value > values.max() / 2 else "black"
            axis.text(
                col,
                row,
                text,
                ha="center",
                va="center",
                color=colour,
                fontsize=9 if len(classes) < 7 else 6,
            )
    return figure


def _curves(
    truth: np.ndarray, chances: np.ndarray, classes: list[str], colours: list[str]
) -> Figure:
    figure, (roc, reliability) = _panels(2)
    for index in np.unique(truth) if len(set(truth)) > 1 else ():
        roc.plot(
            *roc_curve(truth == index, chances[:, index])[:2],
            label=classes[index],
            color=colours[index],
        )
    roc.set(
        title="ROC, each class against the rest",
        xlabel="False positive rate",
        ylabel="True positive rate",
    )
    if roc.lines:
        roc.legend()
    sure = chances.max(axis=1)
    right = chances.argmax(axis=1) == truth
    bins = np.minimum((sure * 10).astype(int), 9)
    reliability.plot(
        *np.array([(sure[bins == b].mean(), right[bins == b].mean()) for b in np.unique(bins)]).T,
        marker="o",
    )
    reliability.set(title="Calibration", xlabel="Confidence", ylabel="Accuracy")
    for axis in (roc, reliability):
        axis.plot([0, 1], [0, 1], ":", color="grey")
    return figure


def _distribution(matrix: np.ndarray, classes: list[str]) -> Figure:
    figure, axis = _panels(1, 2.8)
    for offset, side, label in ((-0.2, 1, "True"), (0.2, 0, "Predicted")):
        axis.bar(np.arange(len(classes)) + offset, matrix.sum(axis=side), 0.4, label=label)
    axis.set_xticks(range(len(classes)), classes, rotation=20, ha="right")
    axis.set_title("Class distribution")
    axis.legend()
    return figure


def _training(history: list[dict[str, float]]) -> Figure:
    figure, (loss, score) = _panels(2, 3)
    for axis, name, label in (
        (loss, "loss", "Training loss"),
        (loss, "val_loss", "Validation loss"),
        (score, "val_score", "Validation score"),
    ):
        axis.plot(
            [epoch["epoch"] for epoch in history],
            [epoch[name] for epoch in history],
            marker=".",
            label=label,
        )
        axis.set_xlabel("Epoch")
        axis.legend()
    return figure


def _charts(section: Section) -> Iterator[tuple[str, str]]:
    classes = section.classes
    total = section.total
    yield "Confusion matrices", _png(_matrices(total.matrix, classes))
    if total.probabilities is not None and len(total.truth):
        colours = list(GRADE_COLOURS) if tuple(classes) == GRADES else class_colours(len(classes))
        yield (
            "ROC curves and calibration",
            _png(_curves(total.truth, total.probabilities, classes, colours)),
        )
    yield "Class distribution", _png(_distribution(total.matrix, classes))


def render_evaluation(evaluation: Evaluation) -> str:
    """Return the page as HTML."""
    # Class names are users' text, in which a dollar sign is not the start of a formula.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        sections = [
            {
                **section.as_json(),
                "name": section.name,
                "scores": section.all_scores,
                "remarks": section.remarks(),
                "key": section.key,
                "charts": list(_charts(section)),
                "galleries": {
                    heading: [
                        (text, data_url(jpeg(np.ascontiguousarray(image), 90)))
                        for text, image in items
                    ]
                    for heading, items in section.galleries.items()
                    if items
                },
            }
            for section in evaluation.sections
        ]
        training = _png(_training(evaluation.history)) if evaluation.history else None
    return render(
        "evaluation.html",
        title=evaluation.title,
        notes=evaluation.notes,
        sections=sections,
        training=training,
        name_of=metrics.name_of,
        score_text=score_text,
    )
