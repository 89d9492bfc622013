"""`geodamage.adapt`: learns from one event's labels and, if that helps, grades again."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..assessment.learning import Learning, Trial
from ..assessment.own_columns import OwnColumns
from ..errors import OptionError
from ..evaluation import metrics
from ..geodesy import to_metres
from ..grading.labels import Labels
from ..layers import Layer, LayerOptions, in_crs, read_buildings, require_overlap, usable
from ..layers.attributes import as_text, column_named
from ..layers.matching import match_buildings
from ..layers.scales import read_grades
from ..palette import GRADES
from ..pipeline import adapting
from ..pipeline.upkeep import refresh
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["Adaptation", "adapt"]


@dataclass(frozen=True)
class Adaptation:
    """The result of `geodamage.adapt`.

    Attributes:
        assessment: The assessment as it is now.
        labels: The number of labelled buildings that were learned from.
        before: The `macro_f1` and `accuracy` of the grades that the folder had.
        after: The same for the new grades. Both are scored on labels that they did not see.
        model: The adapted model's file, or None if no damage grade changed.
        outcome: What was done, in a sentence.
    """

    assessment: Assessment
    labels: int
    before: dict[str, float]
    after: dict[str, float]
    model: Path | None
    outcome: str

    def summary(self) -> str:
        """Return the scores and what was done, as `geodamage adapt` prints them."""
        lines = []
        if self.labels:
            lines.append(f"Cross-validated by place on {self.labels:,} labels:")
        for name, before in self.before.items():
            after = self.after[name]
            lines.append(f"  {metrics.NAMES[name]:<10}{before:.3f} before, {after:.3f} after")
        lines.append(self.outcome)
        if self.model:
            lines.append(self.assessment.summary())
        return "\n".join(lines)


def adapt(
    assessment: str | os.PathLike[str],
    *,
    labels: Layer | None = None,
    label_field: str | None = None,
    column: str | None = None,
    undo: bool = False,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> Adaptation:
    """Learn from people's verdicts, or from a layer of labels, and grade an assessment again.

    The new grades are kept only if they do better on labels that they did not learn from.

    Args:
        assessment: A folder that `infer` wrote.
        labels: Points or polygons that hold a grade, on any damage scale. People's verdicts are
            always used too, and hold where both speak of a building.
        label_field: The column of `labels` to learn. Needed if its name does not make that clear.
        column: Teach a column of your own with this name, such as `blue_tarp`, and not the damage.
        undo: Bring back the grades from before the last adaptation, and learn nothing.
        output: Where to write the adapted model. By default it is `adapted.safetensors` in the
            folder, with a number added if another model has that name.
        overwrite: Whether the adapted model may replace a file. It always replaces the folder's
            own last adaptation, which `undo` can bring back.
        workers: The number of threads. By default there is one for each core.
        crs: The CRS of `labels`, if they have none.
        layer: The layer or sheet to read from a file that has several.
        encoding: The encoding of a table that is not UTF-8.

    Returns:
        The scores before and after, the assessment, and the adapted model's path.

    Raises:
        DatasetError: There are fewer than 10 labels, or they are all alike.
        LayerError: `labels` cannot be read, or lies somewhere else.
        ModelError: The model cannot be adapted, or has changed since the folder was made.
        OptionError: The folder has no damage grades, or the options do not fit together.
        OutputError: `output` exists, or there is nothing to undo.

    Example:
        >>> result = geodamage.adapt("suburb", labels="data/outlines.geojson", label_field="grade")
        >>> sorted(result.after)
        ['accuracy', 'macro_f1']
    """
    stored, threads = Assessment(assessment), worker_count(workers)
    if stored.task != "damage":
        raise OptionError(
            f"{stored.folder} has no damage grades to adapt; run infer with the damage model."
        )
    if undo and (labels is not None or column or output):
        raise OptionError("--undo learns nothing; leave out --labels, --column and -o.")
    if column and output:
        raise OptionError("--column writes into buildings.gpkg and makes no model; leave out -o.")
    if label_field and labels is None:
        raise OptionError("--label-field names a column of --labels; give that layer too.")
    if undo:
        stored.sync()
        adapting.undo(Learning(stored), threads)
        outcome = "The grades from before the last adaptation are back."
        return Adaptation(Assessment(stored.folder), 0, {}, {}, None, outcome)
    source = None if labels is None else _Source(stored, labels, LayerOptions(crs, layer, encoding))
    if column and column != "damage":
        return _teach_column(stored, column, source, label_field, threads)
    return _teach_damage(
        stored, source, label_field, Path(output) if output else None, overwrite, threads
    )


class _Source:
    """A layer of labels, and the assessment's building that each of its rows stands for."""

    def __init__(self, assessment: Assessment, layer: Layer, options: LayerOptions) -> None:
        self.assessment = assessment
        found = read_buildings(layer, options, assessment.grid)
        self.name, self.frame = found.name, found.frame
        require_overlap(self.frame, self.name, assessment.grid, assessment.grid.reaches)

    def labels(self, allowed: np.ndarray) -> Labels:
        """Return labels on buildings, given the classes that each row of the layer allows."""
        grid, said = self.assessment.grid, Labels.of(allowed)
        shapes = [
            usable(in_crs(self.frame, self.name, grid.crs))[said.rows],
            usable(self.assessment.buildings.geometry.to_numpy()),
        ]
        label, building = match_buildings(*to_metres(shapes, grid.crs, grid.unit))
        return Labels(building, said.allowed[label])


def _result(learning: Learning, trial: Trial, model: Path | None, outcome: str) -> Adaptation:
    now = Assessment(learning.assessment.folder)
    return Adaptation(now, len(trial.labels), trial.before, trial.after, model, outcome)


def _teach_damage(
    stored: Assessment,
    source: _Source | None,
    field: str | None,
    path: Path | None,
    overwrite: bool,
    threads: int,
) -> Adaptation:
    given = None
    if source:
        grades, classes = read_grades(source.frame, source.name, field)
        # On a scale of two classes, the second allows every grade of damage.
        given = source.labels(np.arange(len(GRADES)).clip(0, len(classes) - 1) == grades[:, None])
    adapting.store_features(stored, threads)
    learning = Learning(stored)
    lesson = learning.lesson(stored.verdicts.history, given)
    trial = learning.trial(lesson, source.name if source else "the reviews")
    if not trial.helps:
        was_adapted = stored.record.models["damage"].name.endswith("-adapted")
        kept = "grades of the last adaptation" if was_adapted else "first grades"
        outcome = f"That is no clear gain, so the {kept} are kept. More labels may help."
        return _result(learning, trial, None, outcome)
    model = adapting.keep(learning, lesson, trial, threads, path, overwrite)
    return _result(learning, trial, model, f"Graded again, and saved the model as {model}.")


def _teach_column(
    stored: Assessment, column: str, source: _Source | None, field: str | None, threads: int
) -> Adaptation:
    own, texts = OwnColumns(stored), []
    if source:
        texts = as_text(source.frame[column_named(source.frame, field or column, "--label-field")])
    elif column not in own.classes():
        raise OptionError(
            f"No labels teach the column {column}; give --labels, or teach it in geodamage review."
        )
    classes = own.checked(column, sorted({text for text in texts if text}))
    given = source.labels(np.array(texts, object)[:, None] == classes) if source else None
    adapting.store_features(stored, threads)
    learning = Learning(stored, column, classes)
    history = own.history(column)
    lesson = learning.lesson(history[history["reviewer"].notna()] if source else history, given)
    trial = learning.trial(lesson, source.name if source else "the reviews")
    own.define(column, classes)
    if source:
        # Stored as labels, they can be seen, changed and added to on the review page.
        names = np.array(classes)[lesson.allowed.argmax(axis=1)][lesson.from_layer]
        own.save_layer(column, lesson.ids[lesson.from_layer].tolist(), names.tolist())
    adapting.keep_column(learning, trial)
    outcome = f"Wrote the columns {column} and {column}_confidence into buildings.gpkg."
    if not trial.helps:
        outcome += " They are not clearly better than a guess; more labels may help."
    refresh(stored, threads)
    return _result(learning, trial, None, outcome)
