"""The survey stage: opens imagery and models, and refuses what cannot give a true result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from ..errors import ImageryError, ModelError
from ..grid import GSD_TOLERANCE, Box, Grid
from ..imagery import Rasters, Scene, Source, View
from ..networks import Model, load_model

__all__ = ["Models", "check_pre", "choose_models", "is_absent", "view_for"]

ModelName = str | os.PathLike[str] | Model


@dataclass(frozen=True)
class Models:
    """The models of a run, by task."""

    by_task: dict[str, Model]
    outliner: Model | None
    """The segmentation model whose mask gives the buildings, unless the user brought them."""

    @property
    def lead(self) -> Model:
        """The model that decides whether a building counts as assessed."""
        return self.by_task.get("damage") or [*self.by_task.values()][-1]

    def of_kind(self, kind: str) -> list[Model]:
        return [model for model in self.by_task.values() if model.card.kind == kind]


def choose_models(names: ModelName | Sequence[ModelName] | None, has_buildings: bool) -> Models:
    """Load the named models, and the bundled ones that they leave a place for."""
    named: dict[str, Model] = {}
    for model in map(
        load_model, [names] if isinstance(names, str | os.PathLike | Model) else names or []
    ):
        task = model.card.task
        if task in named:
            raise ModelError(
                f"{named[task].path.name} and {model.path.name} both do the task {task}; "
                "name only one."
            )
        if model.card.kind not in ("segment", "classify"):
            raise ModelError(f"{model.path.name} models fire spread; give it to geodamage spread.")
        named[task] = model
    if "damage" not in named and (not named or "footprints" in named):
        named["damage"] = load_model("damage")
    outliner = named.get("footprints")
    if outliner is None and "damage" not in named:
        # A model that labels buildings itself knows its imagery better than the general one does.
        outliner = next((model for model in named.values() if model.card.building_classes), None)
    if has_buildings:
        return Models(named, None)
    outliner = outliner or load_model("footprints")
    return Models({outliner.card.task: outliner, **named}, outliner)


def is_absent(rasters: Rasters | None) -> bool:
    return rasters is None or (isinstance(rasters, list | tuple) and not rasters)


def view_for(scene: Scene, model: Model, grid: Grid | None = None) -> View:
    """Return the part of a scene that is fine enough for a model, at the model's pixel size."""
    if not scene.grid.gsd > 0:
        if scene.sources[0].is_photo:
            raise ImageryError(
                f"{scene.name} has no georeferencing or scale; "
                "give its pixel size with --gsd METRES."
            )
        raise ImageryError(
            f"{scene.name} has no CRS; "
            "give it with --raster-crs, or the pixel size with --gsd METRES."
        )
    limit = model.card.gsd_range[1]
    fine = scene.finer_than(limit)
    if fine is None:
        finest = min(source.grid.gsd for source in scene.sources)
        raise ImageryError(
            f"{scene.name} is too coarse: its pixels are {finest:,.2f} m and the {model.card.name} "
            f"model needs {limit:g} m or finer; use sharper imagery."
        )
    return fine.on(grid or fine.grid.at_gsd(model.card.gsd, GSD_TOLERANCE))


def _same_picture(first: Source, second: Source) -> bool:
    if first.path == second.path:
        return True
    if first.grid.offset_in(second.grid) != second.grid.box or first.dtype != second.dtype:
        return False
    middle = Box(first.grid.width // 2, first.grid.height // 2, 64, 64).clipped(first.grid.box)
    if not np.array_equal(
        first.colour(first.read(middle)[0]), second.colour(second.read(middle)[0])
    ):
        return False
    return (
        np.array_equal(first.survey().samples, second.survey().samples)
        and first.survey().samples.size > 0
    )


def check_pre(post: Scene, pre: Scene) -> None:
    """Refuse earlier imagery that is not earlier, or not of the same ground."""
    if (post.grid.crs is None) != (pre.grid.crs is None):
        bare = post if post.grid.crs is None else pre
        raise ImageryError(
            f"{bare.name} has no CRS, unlike the other date; georeference it or give --raster-crs."
        )
    if post.sources[0].is_photo and post.grid.box != pre.grid.box:
        raise ImageryError(
            f"--pre {pre.name} has no georeferencing and another size than {post.name}; "
            "georeference both."
        )
    later, earlier = post.on(post.grid), pre.on(post.grid)
    pairs = shapely.STRtree(earlier.outlines).query(later.outlines, "intersects")
    pairs = pairs[
        :,
        shapely.area(shapely.intersection(later.outlines[pairs[0]], earlier.outlines[pairs[1]]))
        > 1,
    ]
    if not pairs.size:
        raise ImageryError(
            f"--pre {pre.name} does not overlap {post.name}; "
            "give earlier imagery of the same place."
        )
    newest = max((source.date for source in post.sources if source.date), default=None)
    for after, before in ((post.sources[a], pre.sources[b]) for a, b in pairs.T):
        if _same_picture(after, before):
            raise ImageryError(
                f"--pre {before.name} is the same image as {after.name}; "
                "give one from before the event."
            )
        if newest and before.date and before.date > newest:
            raise ImageryError(
                f"--pre {before.name} is dated {before.date}, later than {after.name} ({newest}); "
                "swap them, or put the true date (YYYY-MM-DD) in the file's name."
            )
        if "post_disaster" in os.path.basename(before.name) and "pre_disaster" in os.path.basename(
            after.name
        ):
            raise ImageryError(
                f"--pre {before.name} is named as later than {after.name}; swap them."
            )
