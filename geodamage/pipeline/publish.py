"""Writes the files of an assessment around its masks, ready to hand over."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely

from ..assessment.record import InputFile, RunRecord
from ..assessment.reviews import Reviews, final_grades, match
from ..assessment.stored import StoredAssessment, earlier_files
from ..errors import OptionError
from ..files import new_file, refuse_existing
from ..formats import qgis, styles
from ..formats.cog import Legend
from ..formats.folders import draft_folder
from ..formats.geopackage import write_layer
from ..geodesy import WGS84
from ..imagery import Scene
from ..pages.pictures import overview

__all__ = [
    "FILES",
    "PHOTO_FILES",
    "check_verdicts",
    "remake_map",
    "write_assessment",
    "write_photo_index",
]

PHOTO_FILES = ("photos.gpkg", "map.html")
FILES = (
    "buildings.gpkg",
    "run.json",
    "project.qgz",
    "coverage.gpkg",
    "map.html",
    "map-tiles",
    "overlay.jpg",
)


def check_verdicts(folder: Path, crs: str | None) -> None:
    """Make sure that the verdicts in a folder are all in reviews.gpkg, and can be carried over."""
    if "buildings.gpkg" in earlier_files(folder):
        StoredAssessment(folder).save_typed()
    Reviews(folder / "reviews.gpkg", crs).read()


def write_assessment(
    draft: Path,
    folder: Path,
    table: gpd.GeoDataFrame,
    shifts: np.ndarray,
    record: RunRecord,
    scenes: dict[str, Scene],
    with_map: bool,
    workers: int,
) -> None:
    """Write into `draft` what will be read from `folder`, keeping the verdicts that are there."""
    grid, task = scenes["post"].grid, record.task
    for source in (*record.inputs.post, *record.inputs.pre):
        source.relative_path = source.path and qgis.relative(source.path, folder)
    result = StoredAssessment(draft, record)
    style = styles.buildings_style(
        table.geometry.to_numpy(), task, [*result.legend], [*result.legend.values()]
    )
    write_layer(
        draft / "buildings.gpkg",
        "buildings",
        table,
        styles.qml(style),
        geometry_type="Polygon" if table.empty else None,
    )
    result.store_shifts(shifts)
    check_verdicts(folder, grid.crs)
    if not (folder / "reviews.gpkg").exists():
        Reviews(draft / "reviews.gpkg", grid.crs).create()
    verdicts = match(Reviews(folder / "reviews.gpkg", grid.crs).read(), table, grid.crs, grid.unit)
    judged = verdicts.verdict.notna()
    result.store_final(
        zip(
            table["building_id"][judged].tolist(),
            final_grades(table, verdicts.verdict)[judged],
            strict=True,
        )
    )
    result.use(table, verdicts, scenes)
    _write_project(result, folder, style)
    if result.pixel_masks:
        (draft / "overlay.jpg").write_bytes(overview(result, masks=True))
    if with_map:
        from ..pages.web_map import write_map

        write_map(result, draft / "map.html", workers, thrifty=True)
    statuses = {str(name): int(count) for name, count in table["status"].value_counts().items()}
    record.counts = {"buildings": len(table), "status": statuses, task: result.counts}
    record.files = sorted({*os.listdir(draft), "reviews.gpkg", "run.json"})
    record.write(draft)


def _write_project(result: StoredAssessment, folder: Path, style: Any) -> None:
    draft, scenes, crs = result.folder, result.scenes, result.crs
    grid = scenes["post"].grid
    is_photo = scenes["post"].sources[0].is_photo
    facts = [asdict(InputFile.of(source)) for scene in scenes.values() for source in scene.sources]
    rows = pd.DataFrame(facts)[["name", "date", "gsd_m"]].assign(
        image=[d for d, s in scenes.items() for _ in s.sources]
    )
    extents = [
        outline for scene in scenes.values() for outline in grid.to_map(scene.on(grid).outlines)
    ]
    coverage = gpd.GeoDataFrame(rows, geometry=extents, crs=crs)
    outline = styles.outline_style("#ffffff")
    write_layer(draft / "coverage.gpkg", "coverage", coverage, styles.qml(outline))
    buildings, bounds = (
        "buildings.gpkg|layername=buildings",
        coverage[coverage["image"] == "post"].total_bounds,
    )
    if is_photo:
        # QGIS draws an image with no georeferencing downwards from the origin, at negative y.
        buildings, bounds = (
            "coverage.gpkg|layername=buildings_on_photo",
            (0, -grid.height, grid.width, 0),
        )
        mirrored = result.buildings.set_geometry(result.buildings.scale(1, -1, origin=(0, 0)))
        write_layer(draft / "coverage.gpkg", "buildings_on_photo", mirrored)

    kept = folder / "reviews.gpkg"
    reviews_crs = pyogrio.read_info(kept, "reviews")["crs"] if kept.exists() else crs

    def layers() -> Iterator[qgis.ProjectLayer]:
        if not is_photo:
            yield qgis.ProjectLayer(
                "Imagery coverage", "coverage.gpkg|layername=coverage", crs, outline
            )
            yield qgis.ProjectLayer(
                "Reviews", "reviews.gpkg|layername=reviews", reviews_crs, styles.reviews_style()
            )
        yield qgis.ProjectLayer("Buildings", buildings, crs, style)
        for task, mask in result.record.masks.items():
            legend = qgis.mask_style(Legend(mask.classes, mask.colours))
            yield qgis.ProjectLayer(
                f"{task.capitalize()} mask", f"{task}.tif", crs, legend, task in result.pixel_masks
            )
        for date, scene in scenes.items():
            yield from qgis.imagery_layers(
                scene, "After" if date == "post" else "Before", draft, folder
            )

    qgis.write_project(draft / "project.qgz", list(layers()), crs, bounds)


def remake_map(assessment: StoredAssessment, page: Path, overwrite: bool, workers: int) -> None:
    """Write the map at full sharpness. With its imagery gone, the page that shows it is kept."""
    from ..pages.web_map import tile_folder, write_map

    if page.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"-o {page} is not a web page; end it in .html.")
    if page.exists():
        refuse_existing(page, overwrite)
        assessment.open_imagery("post")
    with draft_folder(page.parent, [page.name, tile_folder(page).name], overwrite) as draft:
        write_map(assessment, draft.files / page.name, workers)


def write_photo_index(photos: Sequence[StoredAssessment], folder: Path, with_map: bool) -> None:
    """Write a row a photo, placed by its GPS position if it has one, and a map of those that do."""
    rows = []
    for photo in photos:
        source = photo.record.inputs.post[0]
        counts = {name.replace("-", "_"): count for name, count in photo.counts.items()}
        place = shapely.Point(source.position) if source.position else None
        rows.append(
            {**counts, "photo": source.name, "folder": photo.folder.name, "geometry": place}
        )
    table = gpd.GeoDataFrame(rows, geometry="geometry", crs=WGS84)
    with new_file(folder / "photos.gpkg") as draft:
        write_layer(draft, "photos", table, geometry_type="Point")
    (folder / "map.html").unlink(missing_ok=True)
    if with_map and table.geometry.notna().any():
        from ..pages.web_map import photos_map

        with new_file(folder / "map.html") as draft:
            photos_map(photos).save(str(draft))
