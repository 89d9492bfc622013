"""`geodamage.evaluate`: tells what is being scored, scores it, and writes JSON and a page."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..datasets.layouts import read_data
from ..datasets.splits import with_hold_out, with_validation
from ..errors import DatasetError, LayerError, OptionError, require_choice, require_range
from ..evaluation import comparisons, metrics
from ..evaluation.model_scores import score_model
from ..evaluation.results import Evaluation
from ..files import default_output
from ..formats.folders import check_folder, draft_folder
from ..geodesy import to_metres
from ..imagery import RASTER_SUFFIXES
from ..layers import Layer, LayerOptions, in_crs, layer_name, read_layer, require_overlap, usable
from ..layers.scales import read_grades
from ..networks import Model, bundled_models, load_model
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["evaluate"]

_FILES = ("evaluation.json", "evaluation.html")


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
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Score a model on a data set, an assessment on field truth, a mask on a mask, or a matrix.

    geodamage.evaluate("suburb", "data/outlines.geojson").scores["buildings"]["macro_f1"]
    """
    from ..pages.evaluation import render_evaluation

    path = subject.path if isinstance(subject, Model) else Path(subject)
    folder = Path(output) if output else default_output(path, "evaluation")
    check_folder(folder, _FILES, overwrite)
    is_model = (
        subject in bundled_models() and not (path / "run.json").exists()
    ) or path.suffix == ".safetensors"
    if not is_model and not path.exists():
        raise DatasetError(
            f"{path} does not exist; give a model, an assessment, a mask or a confusion matrix."
        )
    if not is_model and path.suffix.lower() in (".npy", ".csv", ".json"):
        result = Evaluation(
            f"The confusion matrix {path.name}", [comparisons.saved_matrix(path, encoding)]
        )
    elif truth is None:
        raise OptionError(
            f"Nothing to score {path} against; "
            "name the data set, field truth or true mask after it."
        )
    elif path.is_dir() and not is_model:
        result = _of_assessment(
            Assessment(path), truth, label_field, LayerOptions(crs, layer, encoding)
        )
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
        (draft.files / "evaluation.html").write_text(
            render_evaluation(result, metrics.NAMES), "utf-8"
        )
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
    assessment: Assessment, source: Layer, label_field: str | None, options: LayerOptions
) -> Evaluation:
    if assessment.task != "damage":
        raise OptionError(
            f"{assessment.folder} has no damage grades; "
            "evaluate its mask against a true mask instead."
        )
    frame, name, grid = read_layer(source, options), layer_name(source), assessment.grid
    require_overlap(frame, name, grid, grid.reaches)
    labels, classes = read_grades(frame, name, label_field)
    truth = usable(in_crs(frame, name, grid.crs))
    shown = assessment.has_imagery(truth)
    buildings = assessment.buildings[
        ~assessment.buildings["status"].isin(["outside", "no-geometry"])
    ]
    if not shown.any():
        raise LayerError(
            f"Nothing in {name} lies on valid imagery; check that both are of the same place."
        )
    shapes = to_metres([truth[shown], usable(buildings.geometry.to_numpy())], grid.crs, grid.unit)
    section = comparisons.against_truth(buildings, shapes[1], shapes[0], labels[shown], classes)
    result = Evaluation(f"{assessment.folder} against {name}", [section])
    if not shown.all():
        result.notes.append(
            f"{(~shown).sum():,} rows of the truth lie off the imagery, and are left out."
        )
    if not (labels[shown] == 0).any():
        result.notes.append(
            "The truth has no undamaged building, so false alarms cannot be measured, and intact "
            "buildings count as invented."
        )
    return result
