"""The area of interest in longitude and latitude, by which catalogs are filtered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import shapely

__all__ = ["Area", "from_bbox"]

# About 20 m, so that a building on the edge of the area is still seen whole.
_MARGIN_DEGREES = 0.0002


def from_bbox(bbox: Sequence[float]) -> shapely.Geometry:
    """Return a STAC bounding box, which may hold heights or cross the antimeridian."""
    half = len(bbox) // 2
    west, south, east, north = *bbox[:2], *bbox[half : half + 2]
    if west <= east:
        return shapely.box(west, south, east, north)
    return shapely.box(west, south, 180, north) | shapely.box(-180, south, east, north)


class Area:
    """The shapes of a GeoDataFrame. With none, or none in a known CRS, it is the whole world."""

    def __init__(self, frame: Any = None) -> None:
        self._frame = frame if frame is not None and frame.crs else None
        self._tree: shapely.STRtree | None = None

    @property
    def _shapes(self) -> shapely.STRtree:
        if self._tree is None:
            assert self._frame is not None
            self._tree = shapely.STRtree(
                shapely.make_valid(self._frame.geometry.to_crs(4326).values)
            )
        return self._tree

    @property
    def bbox(self) -> list[float] | None:
        if self._frame is None:
            return None
        west, south, east, north = shapely.total_bounds(self._shapes.geometries).tolist()
        margin = _MARGIN_DEGREES
        return [max(west - margin, -180), south - margin, min(east + margin, 180), north + margin]

    def within(self, footprint: shapely.Geometry) -> shapely.Geometry:
        """Return the part of a footprint that the area needs, which may be empty."""
        if self._frame is None:
            return footprint
        near = self._shapes.query(footprint, "dwithin", _MARGIN_DEGREES)
        around = shapely.envelope(shapely.geometrycollections(self._shapes.geometries[near]))
        return footprint.intersection(around.buffer(_MARGIN_DEGREES, join_style="mitre"))

    def meets(self, footprint: shapely.Geometry | None) -> bool:
        """Tell whether a footprint is needed. An unknown one may be."""
        return footprint is None or not self.within(footprint).is_empty
