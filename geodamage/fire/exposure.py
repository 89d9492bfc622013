"""The buildings in a fire's way: reading them, and the table of how often each is reached."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio

from ..grid import Grid
from ..layers import (
    Layer,
    LayerOptions,
    in_crs,
    lacks_geometry,
    layer_name,
    read_layer,
    require_overlap,
    without_collisions,
)
from ..layers.vectors import reading
from .cover import Cover
from .ensemble import Ensemble
from .landscape import Landscape

__all__ = ["Buildings"]

_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Buildings:
    frame: gpd.GeoDataFrame
    """The rows as they were given."""
    geometry: np.ndarray
    """Their shapes in the landscape's CRS."""

    @classmethod
    def read(cls, source: Layer, grid: Grid, options: LayerOptions) -> Buildings:
        """Read any layer, or the buildings of an assessment's folder or `buildings.gpkg`."""
        if isinstance(source, str | os.PathLike):
            source = Path(source)
            if (source / "buildings.gpkg").is_file():
                source = source / "buildings.gpkg"
            if source.suffix == ".gpkg":
                with reading(source, None):
                    names = set(pyogrio.list_layers(source)[:, 0])
                if "buildings" in names and options.layer not in names:
                    options = replace(options, layer="buildings")
        frame = read_layer(source, options)
        require_overlap(frame, layer_name(source), grid, grid.reaches, "landscape")
        return cls(frame, in_crs(frame, layer_name(source), grid.crs))

    def table(self, under: Cover, landscape: Landscape, ensemble: Ensemble) -> gpd.GeoDataFrame:
        """Return every building in order, with its chance of being reached and its attributes."""
        chance = ensemble.reached[-1]
        town = _exposed_town(landscape.urban, ensemble.probability[-1] > 0)
        # The first of these that holds is a building's status.
        conditions = {
            "no-geometry": lacks_geometry(self.frame),
            "modelled": chance > 0,
            "outside": ~under.touches(landscape.known),
            "urban": under.touches(town),
        }
        status = np.select(list(conditions.values()), list(conditions), "modelled")
        first_half = (ensemble.reached >= chance / 2).argmax(axis=0)
        frame = self.frame
        ids = np.arange(1, len(frame) + 1)
        if {"building_id", "final_damage"} <= set(frame.columns):
            # An assessment's buildings keep their ids, and the paths of its imagery stay private.
            ids = frame["building_id"].to_numpy()
            frame = frame.drop(columns=["building_id", "source"], errors="ignore")
        columns = {
            "building_id": ids,
            "status": status,
            "p_reached": np.where(status == "modelled", chance, np.nan),
            "reached_by_hour": np.where(chance > 0, ensemble.hours[first_half], np.nan),
        }
        table = pd.concat([pd.DataFrame(columns), without_collisions(frame, columns)], axis=1)
        geometry = gpd.GeoSeries(self.geometry, crs=landscape.grid.crs)
        return gpd.GeoDataFrame(table, geometry=geometry)


def _exposed_town(urban: np.ndarray, burnt: np.ndarray) -> np.ndarray:
    """Return every stretch of urban cells that some run's fire touched, and the cells beside it.

    The fuel map calls these non-burnable, though real fires spread there from house to house.
    """
    towns = cv2.connectedComponents(urban.view(np.uint8))[1]
    beside_fire = cv2.dilate(burnt.view(np.uint8), _SQUARE) > 0
    touched = np.isin(towns, np.unique(towns[beside_fire & urban]))
    return np.asarray(cv2.dilate(touched.view(np.uint8), _SQUARE) > 0)
