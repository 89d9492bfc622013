"""Puts the labels of field truth, and an assessment's own classes, on one common scale."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..assessment.record import ModelUsed
from ..errors import LayerError
from ..layers import column_named
from ..layers.attributes import as_text
from ..layers.scales import SCALES, convert, read_grades

__all__ = ["TruthLabels", "read_truth_labels"]

_FLOOD_CLASSES = ["not-flooded", "flooded"]
_FLOOD_ANSWERS = {
    **dict.fromkeys(("notflooded", "nonflooded", "dry", "no", "false", "0"), 0),
    **dict.fromkeys(("flooded", "yes", "true", "1"), 1),
}


@dataclass(frozen=True)
class TruthLabels:
    """What the truth says, and how a model's answers compare with it."""

    classes: list[str]
    labels: np.ndarray
    """For each row of the truth an index into `classes`, or -1 if it has no label."""
    of_model: dict[str, int]
    """For each class of the model an index into `classes`."""
    worst: int | None
    """The class that matters most, such as destroyed. Building types have none."""


def read_truth_labels(
    frame: pd.DataFrame, name: str, field: str | None, task: str, model: ModelUsed
) -> TruthLabels:
    """Read the truth for one task: on a damage scale if the model's classes are, else by name."""
    if field:
        field = column_named(frame, field, "--label-field")
    elif task != "damage":
        with suppress(LayerError):
            field = column_named(frame, task, "--label-field")
    if scale := _scale_of(model.building_classes):
        return _on_damage_scale(frame, name, field, model.building_classes, scale)
    columns = [field] if field else [column for column in frame.columns if column != "geometry"]
    fitting = [
        labels
        for column in columns
        if (labels := _by_name(frame[column], model, may_be_yes_or_no=bool(field)))
    ]
    if len(fitting) == 1:
        return fitting[0]
    classes = ", ".join(model.building_classes)
    if field:
        raise LayerError(
            f"The column {field} of {name} has values that are not classes of {task} ({classes}); "
            "correct them, or name another column with --label-field."
        )
    raise LayerError(
        f"It is unclear which column of {name} has the classes of {task} ({classes}); "
        "name it with --label-field."
    )


def _scale_of(classes: Sequence[str]) -> str | None:
    """Return the finest damage scale that some classes can be put on, if there is one."""
    for scale in ("joint", "binary"):
        with suppress(LayerError):
            if all(convert(classes, scale)):
                return scale
    return None


def _on_damage_scale(
    frame: pd.DataFrame, name: str, field: str | None, model_classes: Sequence[str], scale: str
) -> TruthLabels:
    labels, classes = read_grades(frame, name, field)
    if len(classes) == 2:
        scale = "binary"
    if scale == "binary":
        # Every grade after the first means damaged.
        labels = np.minimum(labels, 1)
    classes = list(dict.fromkeys(SCALES[scale]))
    converted = [classes.index(str(label)) for label in convert(model_classes, scale)]
    of_model = dict(zip(model_classes, converted, strict=True))
    return TruthLabels(classes, labels, of_model, worst=len(classes) - 1)


def _plain(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())


def _by_name(values: pd.Series, model: ModelUsed, may_be_yes_or_no: bool) -> TruthLabels | None:
    """Return a column's labels, or None if it holds anything other than the model's classes."""
    texts = [text and _plain(text) for text in as_text(values)]
    present = {text for text in texts if text}
    classes = model.building_classes
    flooded = [name for name in classes if name in (model.flooded_classes or ())]
    numbers = {_plain(name): index for index, name in enumerate(classes)}
    if not present:
        return None
    if present <= set(numbers):
        of_model = {name: index for index, name in enumerate(classes)}
        worst = of_model[flooded[0]] if flooded else None
    elif flooded and may_be_yes_or_no and present <= set(_FLOOD_ANSWERS):
        of_model = {name: 1 if name in flooded else 0 for name in classes}
        classes = _FLOOD_CLASSES
        numbers = _FLOOD_ANSWERS
        worst = 1
    else:
        return None
    labels = np.array([numbers[text] if text else -1 for text in texts])
    return TruthLabels(list(classes), labels, of_model, worst)
