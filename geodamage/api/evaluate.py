"""`geodamage.evaluate`: tells what is being scored, scores it, and writes JSON and a page."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..datasets.layouts import read_data
from ..datasets.splits import with_hold_out, with_validation
from ..errors import DatasetError, LayerError, OptionError, require_choice, require_range
from ..evaluation import comparisons, field_truth
from ..evaluation.model_scores import score_model
from ..evaluation.results import Evaluation
from ..evaluation.truth_labels import TruthLabels, read_truth_labels
from ..files import default_output
from ..formats.folders import check_folder, draft_folder
from ..imagery import RASTER_SUFFIXES
from ..layers import Layer, LayerOptions, in_crs, read_buildings, require_overlap, usable
from ..networks import Model, bundled_models, load_model
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["evaluate"]

_FILES = ("evaluation.json", "evaluation.html", "errors.gpkg")
_MATRIX_SUFFIXES = (".npy", ".csv", ".json")


def evaluate(
    subject: str | os.PathLike[str] | Model,
    truth: Any = None,
    *,
    split: str = "test",
    hold_out: str | Sequence[str] = (),
    as_points: bool = False,
    tta: bool = False,
    samples: int = 20,
    sampler_steps: int = 10,
    label_field: str | None = None,
    task: str | None = None,
    census: bool | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Score a model, an assessment, a mask or a confusion matrix, and write the scores as a page.

    Args:
        subject: What to score. It is a model's name or file, the folder of an assessment, a raster
            of class numbers, or a confusion matrix saved as .npy, .csv or .json.
        truth: The right answers. A model takes a data set, an assessment takes a layer of labelled
            points or outlines, and a mask takes a true mask. A matrix takes nothing.
        split: The part of a data set to score: "test", "val", "train" or "all".
        hold_out: Events whose scenes all become the test split.
        as_points: Give a classifier a point on each building, instead of its outline.
        tta: Average a segmenter's masks over four flips of each image.
        samples: How many samples a fire diffusion model draws of each state.
        sampler_steps: How many denoising steps a fire diffusion model takes.
        label_field: The column of the truth that holds the labels. By default it is found by name.
        task: The assessment's column to score, such as "burn". By default it is the first one that
            the truth has labels for.
        census: True if the truth lists every building, and False if it is a sample. By default it
            is a census if it has at least three quarters as many buildings as the assessment.
        output: The folder to write to. The default is `<subject>-evaluation`.
        overwrite: Replace an earlier evaluation in that folder.
        device: Where a model runs: "auto", "cpu", "mps", "cuda" or "cuda:N".
        workers: The number of threads. The default is one for each core.
        crs: The coordinate reference system of a truth layer that has none.
        layer: The layer or sheet to read, if the truth's file has several.
        encoding: The encoding of a table that is not UTF-8, such as "cp1252".

    Returns:
        An `Evaluation`. Its `scores` hold every score by section, `summary()` gives them as text,
        and `folder` is where they were written. For an assessment, `errors` lists the errors.

    Raises:
        DatasetError: The subject or its data is missing, or the two have nothing in common.
        LayerError: The truth cannot be read, or its labels are not the model's classes.
        OptionError: The truth was not given, or an option has a value that cannot be used.
        OutputError: The folder holds an earlier evaluation, and `overwrite` is false.

    Example:
        >>> result = geodamage.evaluate("suburb", "data/outlines.geojson")
        >>> print(result.summary())
        Destroyed buildings found: ...
        >>> result.scores["buildings"]["destroyed_recall"] > 0.5
        True
    """
    from ..pages.error_pictures import write_errors
    from ..pages.evaluation import render_evaluation  # matplotlib is slow to import

    path = subject.path if isinstance(subject, Model) else Path(subject)
    folder = Path(output) if output else default_output(path, "evaluation")
    inputs = [os.fspath(truth)] if isinstance(truth, str | os.PathLike) else []
    check_folder(folder, _FILES, overwrite, [str(path), *inputs])
    is_model = (
        subject in bundled_models() and not (path / "run.json").exists()
    ) or path.suffix == ".safetensors"
    if not is_model and not path.exists():
        raise DatasetError(
            f"{path} does not exist; give a model, an assessment, a mask or a confusion matrix."
        )
    if not is_model and path.suffix.lower() in _MATRIX_SUFFIXES:
        result = Evaluation(
            f"The confusion matrix {path.name}", [comparisons.saved_matrix(path, encoding)]
        )
    elif truth is None:
        raise OptionError(
            f"Nothing to score {path} against; "
            "name the data set, field truth or true mask after it."
        )
    elif path.is_dir() and not is_model:
        options = LayerOptions(crs, layer, encoding)
        result = _of_assessment(Assessment(path), truth, label_field, task, census, options)
    elif path.suffix.lower() in RASTER_SUFFIXES:
        result = Evaluation(
            f"{path.name} against {Path(truth).name}",
            [comparisons.mask_against_mask(path, Path(truth))],
        )
    elif load_model(subject).card.kind == "spread":
        result = _of_spread(load_model(subject), Path(truth), device, samples, sampler_steps)
    else:
        result = _of_model(
            load_model(subject),
            truth,
            split,
            hold_out,
            device,
            worker_count(workers),
            as_points,
            tta,
        )
    with draft_folder(folder, _FILES, overwrite) as draft:
        (draft.files / "evaluation.json").write_text(json.dumps(result.as_json(), indent=1))
        (draft.files / "evaluation.html").write_text(render_evaluation(result), "utf-8")
        if result.errors is not None:
            write_errors(draft.files / "errors.gpkg", result.errors)
    result.folder = folder
    return result


def _of_model(
    model: Model,
    data: Any,
    split: str,
    hold_out: str | Sequence[str],
    device: str,
    workers: int,
    as_points: bool,
    tta: bool,
) -> Evaluation:
    require_choice("--split", [split], ("test", "val", "train", "all"))
    card = model.card
    recipe = {**card.training.get("recipe", {}), "gsd": card.gsd, "chip": card.chip or {}}
    samples = with_hold_out(
        read_data(data, recipe)[0],
        hold_out or card.training.get("hold_out", ()),
        strict=bool(hold_out),
    )
    if split in ("val", "train"):
        samples = with_validation(samples, recipe.get("validation", 0.12))
    chosen = [sample for sample in samples if split in ("all", sample.split)]
    if not chosen:
        raise DatasetError(
            f"{data} has no {split} split; "
            "pass --split all to score all of it, or --hold-out EVENT."
        )
    sections = score_model(model, chosen, device, workers, as_points, tta)
    result = Evaluation(
        f"{card.name} on the {split} split of {data}",
        sections,
        history=card.training.get("history", []),
    )
    if seen := {sample.place for sample in chosen} & set(card.training.get("places", ())):
        result.notes.append(
            f"The model was trained or tuned on {len(seen):,} of these places, so the scores "
            "flatter it."
        )
    return result


def _of_spread(
    model: Model, data: Path, device: str, samples: int, sampler_steps: int
) -> Evaluation:
    from ..evaluation.spread_scores import score_spread
    from ..networks.devices import resolve_devices

    require_range("--samples", samples, 2, 1000)
    require_range("--sampler-steps", sampler_steps, 1, 500)
    section = score_spread(model, data, resolve_devices(device)[0], samples, sampler_steps)
    return Evaluation(
        f"{model.card.name} on {data}", [section], history=model.card.training["history"]
    )


def _of_assessment(
    assessment: Assessment,
    source: Layer,
    label_field: str | None,
    task: str | None,
    census: bool | None,
    options: LayerOptions,
) -> Evaluation:
    from ..pages.error_pictures import error_galleries

    tasks = sorted(assessment.record.column_tasks, key=lambda each: each != assessment.task)
    if not tasks:
        raise OptionError(
            f"The buildings of {assessment.folder} have no classes; "
            "evaluate its mask against a true mask instead."
        )
    require_choice("--task", [task] if task else [], tasks)
    grid = assessment.grid
    truth = read_buildings(source, options, grid)
    frame = truth.frame
    name = truth.name
    require_overlap(frame, name, grid, grid.reaches)
    scored, labels = _first_fitting(assessment, [task] if task else tasks, frame, name, label_field)
    shapes = usable(in_crs(frame, name, grid.crs))
    comparison = field_truth.compare(assessment, scored, shapes, labels, census)
    comparison.section.galleries = error_galleries(assessment, comparison.errors)
    notes = comparison.notes
    if not task:
        notes += [f"To score {each}, pass --task {each}." for each in tasks if each != scored]
    title = f"The column {scored} of {assessment.folder.resolve().name} against {Path(name).name}"
    return Evaluation(title, [comparison.section], notes, errors=comparison.errors)


def _first_fitting(
    assessment: Assessment, tasks: list[str], frame: pd.DataFrame, name: str, field: str | None
) -> tuple[str, TruthLabels]:
    """Return the first task that the truth has labels for, and those labels."""
    refusals = []
    for task in tasks:
        try:
            return task, read_truth_labels(frame, name, field, task, assessment.record.models[task])
        except LayerError as refusal:
            refusals.append(refusal)
    raise refusals[0]
