"""The overview of several photos, each of which has an assessment in a folder of its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import pyogrio
import shapely

from ..assessment.stored import StoredAssessment
from ..files import new_file
from ..formats.geopackage import write_layer
from ..geodesy import WGS84
from ..pages.web_map import photos_map

__all__ = ["PHOTO_FILES", "UNFINISHED", "refresh_photo_index", "write_photo_index"]

PHOTO_FILES = ("photos.gpkg", "map.html")
UNFINISHED = ".geodamage-unfinished"
"""Lies in the folder while only some of the photos are done, so that the run may start again."""


def write_photo_index(folders: Sequence[Path], folder: Path, with_map: bool) -> None:
    """Write a row for each photo, placed by its GPS position if it has one, and their map."""
    photos, rows = [StoredAssessment(place) for place in folders], []
    for photo in photos:
        source = photo.record.inputs.post[0]
        counts = {name.replace("-", "_"): number for name, number in photo.counts.items()}
        place = shapely.Point(source.position) if source.position else None
        names = {"photo": source.name, "folder": photo.folder.name}
        rows.append({**counts, **names, "geometry": place})
    table = gpd.GeoDataFrame(rows, geometry="geometry", crs=WGS84)
    with new_file(folder / "photos.gpkg") as draft:
        write_layer(draft, "photos", table, geometry_type="Point")
    (folder / "map.html").unlink(missing_ok=True)
    if with_map:
        with new_file(folder / "map.html") as draft:
            photos_map(photos).save(str(draft))


def refresh_photo_index(folder: Path) -> None:
    """If an assessment is of one photo among several, bring their overview up to date."""
    above = folder.resolve().parent
    if not (above / "photos.gpkg").exists() or (above / UNFINISHED).exists():
        return
    try:
        names = pyogrio.read_dataframe(above / "photos.gpkg", layer="photos")["folder"].tolist()
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, KeyError):
        return  # It is some other file of that name.
    if folder.resolve().name in names:
        present = [above / name for name in names if (above / name / "run.json").exists()]
        write_photo_index(present, above, (above / "map.html").exists())
