"""`geodamage.explain`: Grad-CAM for buildings of an assessment, or for chips."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import shapely

from ..assessment.graded_chips import Revisit, model_of
from ..datasets.layouts import read_data
from ..datasets.samples import Sample, load
from ..datasets.splits import limited
from ..errors import ModelError, OptionError, OutputError, require_choice, require_range
from ..files import default_output, unique_names
from ..formats.folders import check_folder, draft_folder
from ..grid import Grid
from ..imagery import windows
from ..networks import Model, load_model
from ..networks.devices import TorchRuntime, resolve_devices
from ..networks.gradcam import grad_cam
from ..networks.runtime import tempered
from ..pages.heat_maps import contact_sheet, write_heat
from .assessment import Assessment

__all__ = ["explain"]

_FILES = ("contact-sheet.png", "heat-maps")
_MOST = 200
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class _Subject:
    name: str
    chip: np.ndarray
    grids: list[Grid]


def explain(
    subjects: Paths,
    *,
    ids: Sequence[int] | None = None,
    model: str | os.PathLike[str] | Model | None = None,
    pre: Paths = (),
    target: str | None = None,
    limit: int = 16,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Path:
    """Write a contact sheet and georeferenced heat maps, and return the sheet's path.

    geodamage.explain("suburb", ids=[3, 12])
    """
    require_range("--limit", limit, 1, _MOST)
    paths, earlier = (
        [Path(p) for p in ([given] if isinstance(given, str | os.PathLike) else given)]
        for given in (subjects, pre)
    )
    require_range("The number of buildings", max(len(ids or ()), len(paths)), 1, _MOST)
    folder = Path(output) if output else default_output(paths, "explanation")
    check_folder(folder, _FILES, overwrite, map(str, paths))
    if (paths[0] / "run.json").exists():
        assessment = Assessment(paths[0])
        chosen = load_model(model) if model else model_of(assessment, assessment.task)
        found = list(_buildings(assessment, chosen, ids, limit))
    else:
        chosen = load_model(model or "damage")
        found = list(_chips(paths, earlier, chosen, limit))
    card, network = chosen.card, chosen.network()
    require_choice("--target", [target] if target else [], card.classes)
    run, panels = TorchRuntime(network, resolve_devices(device)[:1]), []
    with draft_folder(folder, _FILES, overwrite) as draft:
        (draft.files / "heat-maps").mkdir()
        for subject, name in zip(
            found, unique_names(subject.name for subject in found), strict=True
        ):
            basis = "post" if subject.chip.shape[2] == 4 else "pre-post"
            chances = tempered(
                run(subject.chip[None])[:, : len(card.classes)], card.temperature.get(basis, 1)
            )[0]
            index = card.classes.index(target) if target else int(chances.argmax())
            heat = grad_cam(network, subject.chip, index, len(card.classes))
            for date, grid, values in zip(("after", "before"), subject.grids, heat, strict=False):
                write_heat(draft.files / "heat-maps" / f"{name}-{date}.tif", grid, values)
            panels.append(
                (
                    f"{subject.name}: {card.classes[index]} ({chances[index]:.0%})",
                    subject.chip,
                    heat,
                )
            )
        contact_sheet(panels).save(draft.files / "contact-sheet.png")
    return folder / "contact-sheet.png"


def _buildings(
    assessment: Assessment, model: Model, ids: Sequence[int] | None, limit: int
) -> Iterator[_Subject]:
    revisit, table = Revisit(assessment, model), assessment.buildings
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
        task = assessment.task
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
        yield _Subject(
            f"building-{table['building_id'][row]}",
            next(revisit.batches(np.array([row]))).chips[0],
            revisit.grids(row),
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
        grid, pre = post.grid, load(sample, card.gsd, earlier=True).rgb if paired else None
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
        )
