"""A layer's rows as `crop` sees them: which to cut, and each one's file name and label."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import geopandas as gpd
import numpy as np
import shapely

from ..errors import LayerError
from ..files import unique_names
from ..imagery import View
from ..layers import NamedLayer, column_named, in_crs, lacks_geometry, matching_rows, usable
from ..layers.attributes import as_text
from ..layers.scales import convert
from ..networks.tiling import NODATA
from .batches import Shapes

__all__ = ["Features"]

_MAX_CLASSES = 254
_NO_CHIP_YET = "no-data"


@dataclass
class Features:
    frame: gpd.GeoDataFrame
    geometry: np.ndarray
    """The rows' geometries in the imagery's CRS."""
    pixels: np.ndarray
    """Flat, valid copies in the imagery's pixel coordinates."""
    status: np.ndarray
    """The status that each row has if it gets no chip."""
    names: list[str]
    labels: list[str | None] | None
    originals: list[str | None] | None
    """The labels as the layer has them, if they were put on another scale."""

    @classmethod
    def of(
        cls,
        layer: NamedLayer,
        view: View,
        label_field: str | None,
        label_map: str | None,
        id_field: str | None,
        where: str | None,
    ) -> Features:
        frame = layer.frame
        geometry = in_crs(frame, layer.name, view.grid.crs)
        pixels = view.grid.to_pixels(usable(geometry), None)
        kept = matching_rows(frame, where) if where else np.ones(len(frame), bool)
        reasons = {
            "filtered": ~kept,
            "no-geometry": lacks_geometry(frame),
            "outside": ~view.reaches(pixels),
        }
        status = np.select(list(reasons.values()), list(reasons), _NO_CHIP_YET).astype(object)
        ids = _texts(frame, id_field, "--id-field") or [None] * len(frame)
        names = unique_names(text or f"{row:06}" for row, text in enumerate(ids, 1))
        labels = _texts(frame, label_field, "--label-field")
        originals = labels if label_map else None
        if originals and label_map:
            wanted = [text if keep else None for text, keep in zip(originals, kept, strict=True)]
            labels = convert(wanted, label_map)
        features = cls(frame, geometry, pixels, status, names, labels, originals)
        if len(features.classes) > _MAX_CLASSES:
            raise LayerError(
                f"--label-field {label_field} has {len(features.classes):,} values, over the limit "
                f"of {_MAX_CLASSES} classes; name another column."
            )
        return features

    @cached_property
    def wanted(self) -> np.ndarray:
        return np.asarray(self.status == _NO_CHIP_YET)

    @cached_property
    def classes(self) -> list[str]:
        if self.labels is None:
            return ["building"]
        pairs = zip(self.labels, self.wanted, strict=True)
        return sorted({label for label, wanted in pairs if label and wanted})

    @cached_property
    def values(self) -> np.ndarray:
        """Each row's value in a label mask: its class, counted from 1, or else nodata."""
        if self.labels is None:
            return np.ones(len(self.frame), int)
        numbers = {name: value for value, name in enumerate(self.classes, 1)}
        return np.array([numbers.get(label or "", NODATA) for label in self.labels])

    @cached_property
    def shapes(self) -> Shapes:
        is_polygon = shapely.area(self.pixels) > 0
        polygons = np.where(self.wanted & is_polygon, self.pixels, np.array(None))
        return Shapes(shapely.STRtree(polygons), self.values)

    def rarest_on(self, extents: np.ndarray) -> np.ndarray:
        """Return the value of the rarest class on each tile, or 0 for a tile with no polygon."""
        tiles, rows = self.shapes.tree.query(extents, "intersects")
        values = self.values[rows]
        result = np.zeros(len(extents), int)
        for value in np.argsort(-np.bincount(values), kind="stable"):
            result[tiles[values == value]] = value
        return result


def _texts(frame: gpd.GeoDataFrame, field: str | None, flag: str) -> list[str | None] | None:
    return as_text(frame[column_named(frame, field, flag)]) if field else None
