"""Any point or polygon input, damage scales, and geometry in true metres."""

from .attributes import column_named, matching_rows, without_collisions
from .placing import in_crs, lacks_geometry, require_overlap, usable
from .vectors import (
    Layer,
    LayerOptions,
    NamedLayer,
    is_regional,
    layer_name,
    read_aoi,
    read_buildings,
    read_if_whole,
    read_layer,
)

__all__ = [
    "Layer",
    "LayerOptions",
    "NamedLayer",
    "column_named",
    "in_crs",
    "is_regional",
    "lacks_geometry",
    "layer_name",
    "matching_rows",
    "read_aoi",
    "read_buildings",
    "read_if_whole",
    "read_layer",
    "require_overlap",
    "usable",
    "without_collisions",
]
