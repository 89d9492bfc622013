"""`geodamage.explain`: Grad-CAM for buildings of an assessment, or for chips."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from ..assessment.graded_chips import Revisit, model_of
from ..datasets.layouts import read_data
from ..datasets.samples import Sample, load
from ..datasets.splits import limited
from ..errors import ModelError, OptionError, OutputError, require_choice, require_range
from ..evaluation.model_scores import image_names
from ..files import default_output, unique_names
from ..formats.folders import check_folder, draft_folder
from ..grid import Grid
from ..imagery import windows
from ..layers import column_named
from ..networks import Model, load_model
from ..networks.gradcam import grad_cam
from ..networks.runtime import runtime_for, tempered
from ..pages.heat_maps import Panel, contact_sheet, image_name, write_heat
from .assessment import Assessment

__all__ = ["explain"]

log = logging.getLogger(__name__)
_FILES = ("contact-sheet.png", "heat-maps")
_MOST = 200
_NEWER_MODEL = (
    "This assessment was made with a model that is no longer installed. The heat maps show the "
    "evidence of the model that replaced it, whose answers may differ from those on the map."
)
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class _Subject:
    name: str
    chip: np.ndarray
    grids: list[Grid]
    scenes: list[str]
    """The grids and the names of the later image, then of the earlier one."""
    known: str
    """What else is known of the building, for its caption."""


def explain(
    subjects: Paths,
    *,
    ids: Sequence[int] | None = None,
    model: str | os.PathLike[str] | Model | None = None,
    pre: Paths = (),
    target: str | None = None,
    label_field: str | None = None,
    limit: int = 16,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Show which parts of some buildings' pictures led a classifier to its answers.

    Args:
        subjects: The folder of an assessment, a folder that `crop` wrote, or some chips, which are
            small images of one building each.
        ids: The `building_id` of each building to show. By default they are the surest and the
            least sure buildings of each class.
        model: The classifier. The default is the assessment's own, or "damage" for chips.
        pre: For each chip, the chip of the same ground from before the event.
        target: The class to show evidence for. The default is the class that the model predicts.
        label_field: A column of the assessment that holds true labels, for the captions. By
            default the captions give people's verdicts.
        limit: The largest number of buildings or chips to pick.
        output: The folder to write to. The default is `<subject>-explanation`.
        overwrite: Replace an earlier explanation in that folder.
        device: Where the model runs: "auto", "cpu", "mps", "cuda" or "cuda:N".

    Returns:
        The path of `contact-sheet.png`. The folder `heat-maps` beside it has a georeferenced
        Grad-CAM heat map for each building and date.

    Raises:
        ImageryError: The assessment's imagery is no longer where it was.
        ModelError: The model is missing, or it does not classify buildings.
        OptionError: An id is not that of an assessed building, or `target` is not a class.
        OutputError: The folder holds an earlier explanation, and `overwrite` is false.

    Example:
        >>> geodamage.explain("suburb", limit=2).name
        'contact-sheet.png'
    """
    require_range("--limit", limit, 1, _MOST)
    paths = _as_paths(subjects)
    require_range("The number of buildings", max(len(ids or ()), len(paths)), 1, _MOST)
    folder = Path(output) if output else default_output(paths, "explanation")
    check_folder(folder, _FILES, overwrite, map(str, paths))
    notes: list[str] = []
    if (paths[0] / "run.json").exists():
        assessment = Assessment(paths[0])
        chosen = load_model(model) if model else model_of(assessment, assessment.task)
        if not model and chosen.sha256 != assessment.record.models[assessment.task].sha256:
            notes.append(_NEWER_MODEL)
        found = list(_buildings(assessment, chosen, ids, limit, label_field))
    else:
        chosen = load_model(model or "damage")
        found = list(_chips(paths, _as_paths(pre), chosen, limit))
    card = chosen.card
    require_choice("--target", [target] if target else [], card.classes)
    network = chosen.network()
    names = unique_names(subject.name for subject in found)
    panels = []
    with draft_folder(folder, _FILES, overwrite) as draft:
        (draft.files / "heat-maps").mkdir()
        for subject, name in zip(found, names, strict=True):
            basis = "post" if subject.chip.shape[2] == 4 else "pre-post"
            # This is the runtime that `infer` uses, so a close call gives the map's grade.
            run = runtime_for(chosen, device, basis)
            outputs = run(subject.chip[None])[:, : len(card.classes)]
            (chances,) = tempered(outputs, card.temperature.get(basis, 1))
            index = card.classes.index(target) if target else int(chances.argmax())
            heat = grad_cam(network, subject.chip, index, len(card.classes))
            for date, grid, values in zip(("after", "before"), subject.grids, heat, strict=False):
                write_heat(draft.files / "heat-maps" / f"{name}-{date}.tif", grid, values)
            answer = f"{subject.name}: evidence for {card.classes[index]} ({chances[index]:.0%})"
            panels.append(Panel([answer, subject.known], subject.chip, heat, subject.scenes))
        contact_sheet(panels, notes).save(draft.files / "contact-sheet.png")
    for note in notes:
        log.warning(note)
    return folder / "contact-sheet.png"


def _as_paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(p) for p in given]


def _buildings(
    assessment: Assessment,
    model: Model,
    ids: Sequence[int] | None,
    limit: int,
    label_field: str | None,
) -> Iterator[_Subject]:
    revisit = Revisit(assessment, model)
    table = assessment.buildings
    task = assessment.task
    labels = assessment.verdicts.verdict
    if label_field:
        labels = table[column_named(table, label_field, "--label-field")]
    graded = table[revisit.usable]
    if ids:
        for number in set(ids) - set(graded["building_id"]):
            raise OptionError(
                f"Building {number} is not among the {len(graded):,} that were assessed; "
                "pick its building_id from buildings.gpkg."
            )
        rows = [
            int(table.index[table["building_id"] == number][0]) for number in dict.fromkeys(ids)
        ]
    else:
        by_class = graded.groupby(task)["confidence" if task == "damage" else f"{task}_confidence"]
        ranks = np.minimum(by_class.rank("first"), by_class.rank("first", ascending=False))
        rows = (
            graded.loc[ranks.sort_values(kind="stable").index[:limit]]
            .sort_values(task, kind="stable")
            .index.tolist()
        )
    if not rows:
        raise OutputError(
            f"{assessment.folder} has no assessed building to explain; run infer on other imagery."
        )
    for row in rows:
        grids = revisit.grids(row)
        views = [view for view in (revisit.posts[revisit.flight[row]], revisit.pre) if view]
        label = labels[row] if pd.notna(labels[row]) else "not known"
        yield _Subject(
            f"building-{table['building_id'][row]}",
            next(revisit.batches(np.array([row]))).chips[0],
            grids,
            [image_name(view.scene, grid) for view, grid in zip(views, grids, strict=False)],
            f"On the map: {table[task][row]}. True label: {label}.",
        )


def _chips(paths: list[Path], earlier: list[Path], model: Model, limit: int) -> Iterator[_Subject]:
    card = model.card
    if card.chip is None:
        raise ModelError(f"{card.name} segments pixels; name a model that classifies buildings.")
    if earlier and len(earlier) != len(paths):
        raise OptionError(
            f"{len(paths)} chips come with {len(earlier)} --pre chips; give one for each."
        )
    spec = windows.ChipSpec(**card.chip)
    if paths[0].is_dir():
        samples = limited(read_data(paths, {"chip": card.chip}, labelled=False)[0], limit)[:limit]
    else:
        samples = [
            Sample(path, "", pre=pre, ground_width=spec.metres)
            for path, pre in zip_longest(paths, earlier)
        ]
    for sample in samples:
        paired = bool(sample.pre) and "pre-post" in card.bases
        if not paired and "post" not in card.bases:
            raise ModelError(f"{card.name} compares two dates; give --pre for {sample.image}.")
        post = load(sample, card.gsd)
        grid = post.grid
        pre = load(sample, card.gsd, earlier=True).rgb if paired else None
        shape = (
            shapely.Point(grid.width / 2, grid.height / 2)
            if post.features is None
            else windows.main_parts(post.features)[0]
        )
        shapes = np.array([shape])
        place = windows.placed(spec.windows(shapes, grid.gsd)[0], grid, spec.pixels)
        yield _Subject(
            sample.image.stem,
            windows.chips(post.rgb, pre, shapes, spec, grid.gsd)[0],
            [place, place],
            image_names(sample),
            f"True label: {next(iter(sample.labels), None) or 'not known'}.",
        )
