"""What the bands of a LANDFIRE download or a FARSITE landscape (.lcp) hold, and in what units."""

from __future__ import annotations

import re

import numpy as np

from ..errors import ImageryError
from ..imagery import Source
from ..imagery.handles import dataset

__all__ = ["FILL_VALUES", "bands_of", "in_plain_units"]

FILL_VALUES = (-9999, 32767, -32768)
"""LANDFIRE's files hold these for nodata, whatever their tag says."""

# Bands are named like US_220CBH_22 or LF2024_CBH_CONUS, and by GDAL like "Canopy base height".
_BAND_NAMES = {
    "fuel": "fbfm40|f40|fuel( models?)?",
    "elevation": "elev|elevation|dem",
    "canopy": "cc|canopy cover",
    "canopy_density": "cbd|canopy (bulk )?density",
    "canopy_height": "ch|(canopy|stand) height",
    "canopy_base_height": "cbh|canopy base height",
}
_LANDSCAPE_ORDER = ("elev", "slope", "aspect", "fbfm40", "cc", "ch", "cbh", "cbd")
_OTHER_UNITS = re.compile("feet|lb/|categories", re.IGNORECASE)

# What LANDFIRE multiplies a layer by, and the most that the layer holds in plain units.
_SCALED = {"canopy_density": (100, 1), "canopy_height": (10, 70), "canopy_base_height": (10, 30)}


def bands_of(source: Source) -> dict[str, int]:
    """Return the zero-based band of each layer in a file of several bands."""
    with dataset(source.path, source.version) as raster:
        names = [(name or "").lower().replace("_", " ") for name in raster.descriptions]
        tags = [raster.tags(band) for band in raster.indexes]
    if not any(names) and len(names) == len(_LANDSCAPE_ORDER):
        names = list(_LANDSCAPE_ORDER)
    bands = {}
    for layer, pattern in _BAND_NAMES.items():
        whole_word = re.compile(f"(?<![a-z])({pattern})(?![a-z])")
        found = [band for band, name in enumerate(names) if whole_word.search(name)]
        if len(found) > 1:
            raise ImageryError(
                f"{source.name} has {len(found)} bands of {layer.replace('_', ' ')} "
                f"({', '.join(names[band] for band in found)}); download one version of each layer."
            )
        if found:
            bands[layer] = found[0]
    for band in bands.values():
        for key, unit in tags[band].items():
            if key.endswith("UNIT_NAME") and _OTHER_UNITS.search(unit):
                raise ImageryError(
                    f"{source.name} holds {names[band]} in {unit}; "
                    "save it in LANDFIRE's metric units, with cover in percent."
                )
    return bands


def in_plain_units(layer: str, values: np.ndarray, source: Source) -> np.ndarray:
    """Return canopy heights in metres and density in kg/m3, whether LANDFIRE scaled them or not."""
    peak = float(np.nan_to_num(values).max())
    if layer == "canopy" and not (peak == 0 or 1 < peak <= 100):
        raise ImageryError(
            f"{source.name} peaks at {peak:g}, so it is not canopy cover in percent; "
            "rescale it, or give it as --canopy-density."
        )
    if layer not in _SCALED:
        return values
    factor, most = _SCALED[layer]
    is_scaled = np.dtype(source.dtype).kind in "iu"
    if layer == "canopy_height" and len(source.roles) == 1:
        is_scaled = False  # Other makers publish whole metres, so only the peak can tell.
    return values / factor if is_scaled or peak > most else values
