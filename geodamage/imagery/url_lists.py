"""A text file that lists rasters: one address on each line, or a table such as Maxar's index."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator
from contextlib import suppress

import pyproj
import shapely

from .. import remote
from ..errors import ImageryError
from ..geodesy import WGS84, reproject
from . import places
from .area import Area
from .facts import facts_of
from .found import Found, is_raster

__all__ = ["SUFFIXES", "listed"]

SUFFIXES = (".txt", ".tsv", ".csv", ".lst", ".urls")


def _footprint(row: dict[str, str]) -> shapely.Geometry | None:
    code = row.get("proj:code") or f"EPSG:{row.get('proj:epsg')}"
    with suppress(KeyError, ValueError, TypeError, pyproj.exceptions.CRSError):
        box = shapely.box(*map(float, row["proj:bbox"].strip("[]").split(",")))
        crs = pyproj.CRS(code).to_wkt()
        return shapely.transform(box, lambda xy: reproject(xy, crs, WGS84))
    return None


def _rows(lines: list[str]) -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the cells of each line and, below a header that has `datetime`, their names."""
    for number, line in enumerate(lines):
        if re.search(r"(^|[\t,;|])\W?datetime\b", line, re.IGNORECASE):
            header, *rows = csv.reader(lines[number:], delimiter=max("\t,;|", key=line.count))
            names = [name.strip().lower() for name in header]
            for row in rows:
                cells = [cell.strip() for cell in row]
                yield cells, dict(zip(names, cells, strict=False))
            return
        # A signed address may hold commas of its own.
        is_one_signed = re.fullmatch(r"\w+://[^\s,;]*\?\S*[^\s,;]", line)
        cells = [line] if is_one_signed else re.split(r"[\t,;]", line)
        yield [cell.strip("\"' ") for cell in cells], {}


def listed(path: str, area: Area) -> list[Found]:
    """Return what a list names. A path in it counts from the list's own folder."""
    copy = str(remote.download(path, ImageryError)) if remote.is_url(path) else path
    lines = map(str.strip, places.read_bytes(copy).decode("utf-8-sig", "replace").splitlines())
    found = []
    for cells, row in _rows([line for line in lines if line and not line.startswith("#")]):
        for cell in cells:
            if not places.is_local(cell):
                file = Found(cell, footprint=_footprint(row))
            elif is_raster(cell) and len(cells) == 1 and copy == path:
                file = Found(os.path.join(os.path.dirname(path), cell))
            else:
                continue
            file.facts = facts_of(row)
            if not area.meets(file.footprint):
                file.leave_out("it lies outside --aoi")
            found.append(file)
    if not found:
        raise ImageryError(
            f"{places.shown(path)} lists no raster; put one address on each line, "
            "and save it as UTF-8."
        )
    return found
