"""`geodamage.adapt`: fits the grader to one event's labels and, if that helps, grades again."""

from __future__ import annotations

import copy
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from safetensors.numpy import load_file, save
from scipy.special import softmax

from ..assessment.graded_chips import Revisit, model_of
from ..assessment.record import ModelUsed
from ..assessment.stored import earlier_files
from ..errors import DatasetError, ModelError, OptionError
from ..evaluation import metrics
from ..files import new_file, refuse_existing
from ..formats.cog import TILE, Legend, write_mask
from ..formats.folders import draft_folder
from ..geodesy import to_metres
from ..grading import adaptation
from ..grading.findings import Findings
from ..imagery.masks import paint
from ..layers import Layer, LayerOptions, in_crs, layer_name, read_layer, require_overlap, usable
from ..layers.matching import match_buildings
from ..layers.places import places
from ..layers.scales import read_grades
from ..networks import Model, load_model
from ..networks.runtime import features_runtime
from ..palette import GRADES
from ..pipeline.mask_files import mask_summary
from ..pipeline.publish import FILES, write_assessment
from ..pipeline.table import grade_columns
from ..workers import in_threads, worker_count
from .assessment import Assessment

__all__ = ["Adaptation", "adapt"]

MIN_LABELS = 10
_PLACE_M = 25


@dataclass(frozen=True)
class Adaptation:
    """The result of `geodamage.adapt`. `model` is None if the first grades were kept."""

    assessment: Assessment
    labels: int
    before: dict[str, float]
    after: dict[str, float]
    model: Path | None

    def summary(self) -> str:
        lines = [f"Cross-validated by place on {self.labels:,} labels:"]
        lines += [
            f"  {metrics.NAMES[name]:<10}{self.before[name]:.3f} before, {self.after[name]:.3f} "
            "after"
            for name in self.before
        ]
        if self.model is None:
            return "\n".join(
                [
                    *lines,
                    "That is no clear gain, so the first grades are kept. More labels may help.",
                ]
            )
        return "\n".join([*lines, f"Graded again with {self.model}.", self.assessment.summary()])


def adapt(
    assessment: str | os.PathLike[str],
    *,
    labels: Layer | None = None,
    label_field: str | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> Adaptation:
    """Fit the damage model to an assessment's verdicts, or to `labels`, and grade it again.

    geodamage.adapt("suburb", labels="dins.csv").summary()
    """
    result, threads = Assessment(assessment), worker_count(workers)
    if result.task != "damage":
        raise OptionError(
            f"{result.folder} has no damage grades to adapt; run infer with the damage model."
        )
    path = Path(output) if output else result.folder / "adapted.safetensors"
    refuse_existing(path, overwrite)
    model = model_of(result, "damage")
    if model.card.network["architecture"] != "grader":
        raise ModelError(
            f"{model.card.name} cannot be adapted; use a model made by the damage recipe."
        )
    result.sync()
    revisit = Revisit(result, model)
    allowed = (
        _allowed(result, labels, label_field, LayerOptions(crs, layer, encoding))
        & revisit.usable[:, None]
    )
    known = allowed.any(axis=1)
    _require_mix(allowed[known], "the reviews" if labels is None else layer_name(labels))
    groups = revisit.groups(known)
    seen, order = (
        in_threads(lambda rows: _look(revisit, model, rows), groups, threads),
        np.argsort(np.concatenate(groups)),
    )
    logits, features = (np.concatenate(parts)[order] for parts in zip(*seen, strict=True))
    (shapes,) = to_metres(
        [usable(result.buildings.geometry.to_numpy()[known])], result.crs, result.grid.unit
    )
    held_out = adaptation.cross_validated(
        logits, features, allowed[known], places(shapely.buffer(shapes, _PLACE_M, quad_segs=1))
    )
    first = softmax(logits, axis=1)
    before, after = (adaptation.scores(chances, allowed[known]) for chances in (first, held_out))
    if not adaptation.clearly_helps(first, held_out, allowed[known]):
        return Adaptation(result, int(known.sum()), before, after, None)
    correction = adaptation.fit(logits, features, allowed[known])
    found = Findings.blank(len(known), len(GRADES))
    found.probabilities[known] = correction(logits, features)
    groups = revisit.groups(~known)
    for rows, chances in zip(
        groups,
        in_threads(lambda rows: correction(*_look(revisit, model, rows)), groups, threads),
        strict=True,
    ):
        found.probabilities[rows] = chances
    with new_file(path, overwrite) as draft:
        draft.write_bytes(_adapted(model, correction, int(known.sum()), after))
    _rewrite(result, found, load_model(path), threads)
    return Adaptation(Assessment(result.folder), int(known.sum()), before, after, path)


def _allowed(
    assessment: Assessment, source: Layer | None, field: str | None, options: LayerOptions
) -> np.ndarray:
    """Return, for each building, the grades that fit its label: none, one, or all damage."""
    if source is None:
        return np.asarray(assessment.verdicts.verdict.fillna("").to_numpy(str)[:, None] == GRADES)
    frame, name, grid = read_layer(source, options), layer_name(source), assessment.grid
    require_overlap(frame, name, grid, grid.reaches)
    grades, classes = read_grades(frame, name, field)
    shapes = [
        usable(in_crs(frame, name, grid.crs))[grades >= 0],
        usable(assessment.buildings.geometry.to_numpy()),
    ]
    label, building = match_buildings(*to_metres(shapes, grid.crs, grid.unit))
    allowed = np.zeros((len(assessment.buildings), len(GRADES)), bool)
    allowed[building] = (
        np.arange(len(GRADES)).clip(0, len(classes) - 1) == grades[grades >= 0][label, None]
    )
    return allowed


def _require_mix(allowed: np.ndarray, name: str) -> None:
    if len(allowed) < MIN_LABELS:
        raise DatasetError(
            f"Only {len(allowed)} assessed buildings have a label in {name}; "
            f"review or give at least {MIN_LABELS}."
        )
    if allowed[:, 0].all() or not allowed[:, 0].any():
        kind = "damaged" if allowed[:, 0].all() else "undamaged"
        raise DatasetError(
            f"No building is {kind} in {name}, so one grade for all would score well; "
            "add some that are."
        )


def _look(revisit: Revisit, model: Model, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the calibrated logits and the features of one group of buildings."""
    batches = list(revisit.batches(rows))
    outputs = np.concatenate([features_runtime(model, b.basis)(b.chips) for b in batches])
    logits = outputs[:, : len(GRADES)] / model.card.temperature.get(batches[0].basis, 1)
    return logits, outputs[:, len(GRADES) + model.card.sees_obscured :]


def _adapted(
    model: Model, correction: adaptation.Correction, labels: int, scores: dict[str, float]
) -> bytes:
    """Return the model file with the correction added to any that it had."""
    weights, card = load_file(model.path), model.card
    for basis in card.bases:
        for name, values in vars(correction).items():
            rows = np.concatenate(
                [values, np.zeros_like(values[: int(card.sees_obscured)])]
            ) * card.temperature.get(basis, 1)
            key = f"body.corrections.{basis}.{name}"
            weights[key] = np.ascontiguousarray(weights.get(key, 0) + rows, np.float32)
    own = {
        f"{metrics.NAMES[name]}, cross-validated on this event's labels": round(value, 4)
        for name, value in scores.items()
    }
    card = replace(
        card,
        name=f"{card.name.removesuffix('-adapted')}-adapted",
        network={**card.network, "adapted": True},
        scores=own,
        data=f"{card.data}; then {labels:,} labels of one event",
    )
    return save(weights, card.as_metadata())


def _rewrite(assessment: Assessment, found: Findings, model: Model, workers: int) -> None:
    """Write the assessment again with new grades. Statuses, outlines and other masks stay."""
    folder, record, table = (
        assessment.folder,
        copy.deepcopy(assessment.record),
        assessment.buildings.copy(),
    )
    for name, values in grade_columns(found).items():
        table[name] = values
    table["final_damage"] = table["damage"]
    record.models["damage"] = ModelUsed.of(model)
    if model.path.parent == folder.resolve():
        record.models["damage"].path = model.path.name
    source, mask = assessment.open_mask("damage").sources[0], record.masks["damage"]
    grid, kept = (
        source.grid,
        [
            name
            for name in earlier_files(folder)
            if ".tif" in name and not name.startswith("damage.")
        ],
    )
    shapes = grid.to_pixels(usable(table.geometry.to_numpy()), None)
    tree, values = (
        shapely.STRtree(np.where(found.classes >= 0, shapes, np.array(None))),
        found.classes + 1,
    )
    cells = assessment.open_mask("damage").on(grid).blocks(TILE)

    legend = Legend(mask.classes, mask.colours)

    def repaint(cell: Any) -> np.ndarray:
        pixels = source.read_on(grid.window(cell), smooth=False)
        assert pixels is not None
        return paint(pixels[0][0], cell, tree, values)

    with draft_folder(folder, [*FILES, *earlier_files(folder)], overwrite=True) as draft:
        for name in kept:
            shutil.copy(folder / name, draft.files)
        counts = write_mask(
            draft.files / "damage.tif",
            grid,
            legend,
            cells,
            repaint,
            workers,
        )
        record.masks["damage"] = mask_summary(legend, counts, grid.gsd)
        write_assessment(
            draft.files,
            folder,
            table,
            assessment.shifts(),
            record,
            assessment.scenes,
            "map.html" in record.files,
            workers,
        )
