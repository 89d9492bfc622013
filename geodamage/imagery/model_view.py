"""A scene as a model sees it: only the files that are sharp enough, at the model's pixel size."""

from __future__ import annotations

from ..errors import ImageryError
from ..grid import GSD_TOLERANCE, Grid
from ..networks import Model
from .scene import Scene, View

__all__ = ["view_for"]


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
