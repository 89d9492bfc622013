"""The user's buildings, parcels and area of interest, checked and put on the imagery."""

from __future__ import annotations

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely

from ..assessment.columns import PARCEL_COLUMNS, without_results
from ..assessment.parcels import COLUMNS
from ..errors import ImageryError, LayerError
from ..imagery import Scene
from ..layers import NamedLayer, in_crs, lacks_geometry, require_overlap, usable, without_collisions
from .job import Job
from .table import Buildings, near_grid

__all__ = ["Given", "area_of_interest", "buildings", "names_among", "parcel_rows", "parcels"]


@dataclass(frozen=True)
class Given:
    """A layer of buildings. Only the rows near the imagery are ever copied or checked."""

    frame: gpd.GeoDataFrame
    geometry: np.ndarray
    """As it came, but in the imagery's CRS."""
    missing: np.ndarray
    near: np.ndarray
    ids: np.ndarray | None
    """The ids that the layer has, if it is the result of another assessment."""

    def near_buildings(self, job: Job) -> Buildings:
        shapes = usable(self.geometry[self.near])
        return Buildings.of(shapes, job.in_aoi(shapes), np.ones(len(shapes), bool), job.grid)


def _placed(layer: NamedLayer, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """Return a layer's shapes in the scene's CRS and the rows near it, or refuse it if none is."""
    grid, whole = scene.grid, scene.on(scene.grid)
    geometry = in_crs(layer.frame, layer.name, grid.crs)
    near = near_grid(geometry, grid)
    if not whole.reaches(grid.to_pixels(usable(geometry[near]), None)).any():
        require_overlap(layer.frame, layer.name, grid, whole.reaches)
    return geometry, near


def area_of_interest(layer: NamedLayer, scene: Scene) -> shapely.Geometry:
    area = shapely.union_all(usable(_placed(layer, scene)[0]))
    if not shapely.area(area) > 0:
        raise ImageryError(f"--aoi {layer.name} encloses no ground; give a layer of polygons.")
    return area


def buildings(layer: NamedLayer, scene: Scene, lots: gpd.GeoDataFrame | None) -> Given:
    geometry, near = _placed(layer, scene)
    frame, ids = without_results(layer.frame), None
    if frame is not layer.frame:
        stated = layer.frame["building_id"]
        if (
            stated.dtype.kind == "i"
            and stated.is_unique
            and stated.notna().all()
            and stated.min() > 0
        ):
            ids = stated.to_numpy(np.int64)
        if lots is not None and "parcel_row" in layer.frame.columns:
            frame = frame.drop(columns=lots.columns.drop("geometry"), errors="ignore")
    return Given(frame, geometry, lacks_geometry(layer.frame), near, ids)


def parcel_rows(frame: gpd.GeoDataFrame, geometry: np.ndarray, crs: str | None) -> gpd.GeoDataFrame:
    """Return parcels with attributes that can stand beside our columns."""
    if set(COLUMNS) <= set(frame.columns):  # They are the result of another assessment.
        frame = frame.drop(columns=list(COLUMNS))
    return gpd.GeoDataFrame(without_collisions(frame, COLUMNS), geometry=geometry, crs=crs)


def parcels(layer: NamedLayer, scene: Scene) -> gpd.GeoDataFrame:
    geometry, near = _placed(layer, scene)
    if not np.mean(shapely.get_dimensions(geometry[near]) == 2) > 0.5:
        raise LayerError(
            f"--parcels {layer.name} is not a layer of polygons; give the lots' boundaries, or "
            "give points that lie on buildings as --buildings."
        )
    return parcel_rows(layer.frame, geometry, scene.grid.crs)


def names_among(lots: gpd.GeoDataFrame, table: gpd.GeoDataFrame) -> dict[str, str]:
    """Return, for each of the parcels' own columns, a name that is free among the buildings."""
    renamed = without_collisions(lots.iloc[:0], [*table.columns, *PARCEL_COLUMNS])
    return dict(zip(lots.columns.drop("geometry"), renamed.columns, strict=True))
