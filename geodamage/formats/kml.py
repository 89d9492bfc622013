"""Features as KML for Google Earth, with a folder and a colour for each class.

GDAL's KML writers give neither, so the text is put together here, a column at a time.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ..palette import NOT_ASSESSED_COLOUR, title
from .cells import batches, escaped, joined, texts, write_all

__all__ = ["write_placemarks"]

_START = '<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">'
_STYLE = (
    '<Style id="c{number}"><IconStyle><color>ff{colour}</color></IconStyle>'
    "<LineStyle><color>ff{colour}</color><width>2</width></LineStyle>"
    "<PolyStyle><color>80{colour}</color></PolyStyle></Style>\n"
)


def _xml(text: str) -> str:
    return str(escaped(pa.array([text]))[0])


def _gathered(parts: pa.Array, owners: np.ndarray, count: int, between: str = "") -> pa.Array:
    """Join the texts that belong to each of `count` owners. `owners` is in rising order."""
    starts = np.searchsorted(owners, np.arange(count + 1))
    return pc.binary_join(pa.ListArray.from_arrays(starts, parts), between)


def _coordinates(shapes: np.ndarray) -> pa.Array:
    xy, owners = shapely.get_coordinates(shapes, return_index=True)
    pairs = joined(texts(pd.Series(xy[:, 0])), ",", texts(pd.Series(xy[:, 1])))
    return joined("<coordinates>", _gathered(pairs, owners, len(shapes), " "), "</coordinates>")


def _geometries(shapes: np.ndarray) -> pa.Array:
    """Return each shape's polygons, or else a point on it, as KML. No shape gives no text."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    has_area = shapely.area(parts) > 0
    polygons, owners = parts[has_area], owners[has_area]
    rings, ring_owners = shapely.get_rings(polygons, return_index=True)
    sides = pc.if_else(np.diff(ring_owners, prepend=-1) > 0, "outer", "inner")
    ring_texts = joined("<LinearRing>", _coordinates(rings), "</LinearRing>")
    boundaries = joined("<", sides, "BoundaryIs>", ring_texts, "</", sides, "BoundaryIs>")
    each = joined("<Polygon>", _gathered(boundaries, ring_owners, len(polygons)), "</Polygon>")
    found = _gathered(each, owners, len(shapes))
    counts = np.bincount(owners, minlength=len(shapes))
    found = pc.if_else(counts > 1, joined("<MultiGeometry>", found, "</MultiGeometry>"), found)
    is_point = (counts == 0) & ~shapely.is_missing(shapes)
    spots = shapes.copy()
    spots[~is_point] = None
    points = _coordinates(shapely.point_on_surface(spots))
    return pc.if_else(is_point, joined("<Point>", points, "</Point>"), found)


def _placemarks(table: pd.DataFrame, shapes: np.ndarray, style: int) -> pa.Array:
    lines: list[pa.Array] = []
    data: list[pa.Array] = []
    for heading, values in table.items():
        name = _xml(heading)
        plain = values.dtype.kind in "iuf"
        cells = texts(values) if plain else escaped(texts(values))
        data.append(joined(f'<Data name="{name}"><value>', cells, "</value></Data>"))
        # Viewers show a description as HTML, so its text is escaped a second time.
        lines.append(joined(f"{_xml(name)}: ", cells if plain else escaped(cells), "&lt;br&gt;"))
    return joined(
        "<Placemark><name>",
        escaped(texts(table.iloc[:, 0])),
        "</name><description>",
        *lines,
        f"</description><styleUrl>#c{style}</styleUrl><ExtendedData>",
        *data,
        "</ExtendedData>",
        _geometries(shapes),
        "</Placemark>\n",
        skip_nulls=True,
    )


def write_placemarks(
    path: Path,
    table: pd.DataFrame,
    shapes: np.ndarray,
    labels: pd.Series,
    legend: Mapping[str, str],
) -> None:
    """Write a placemark for each row, named by the first column. `shapes` are in degrees."""
    classes = list(dict.fromkeys([*legend, *labels.unique()]))
    with open(path, "wb") as file:
        file.write(f"{_START}<Document>\n".encode())
        for number, name in enumerate(classes):
            # KML spells a colour as blue, green, red.
            colour = bytes.fromhex(legend.get(name, NOT_ASSESSED_COLOUR)[1:])[::-1].hex()
            file.write(_STYLE.format(number=number, colour=colour).encode())
        for number, name in enumerate(classes):
            file.write(f"<Folder><name>{_xml(title(name))}</name>\n".encode())
            for rows in batches(np.flatnonzero(labels == name)):
                write_all(file, _placemarks(table.iloc[rows], shapes[rows], number))
            file.write(b"</Folder>\n")
        file.write(b"</Document></kml>\n")
