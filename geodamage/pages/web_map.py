"""`map.html`: the imagery, masks and buildings of an assessment, in a page that works offline."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import geopandas as gpd
import msgspec
import numpy as np
import pandas as pd
import shapely

from ..assessment.stored import StoredAssessment
from ..assessment.summary import REASONS
from ..formats.cells import batches, plain_values
from ..grid import Grid
from ..imagery import Scene
from ..layers import usable
from ..palette import NOT_A_BUILDING, NOT_ASSESSED, NOT_ASSESSED_COLOUR, UNSURE, title
from ..workers import worker_count
from .identity import Identity
from .map_tiles import TILE, Frame, TileCutter
from .notes import credits, missing_imagery, reader_notes
from .pictures import data_url
from .rendering import MapPage, offline_map
from .sightings import covered_buildings, measured_steps

if TYPE_CHECKING:
    import folium

__all__ = [
    "build_map",
    "columns_data",
    "photos_map",
    "shapes_data",
    "tile_folder",
    "tile_layer",
    "write_map",
]

_INLINE_TILES = 64
_NOTEBOOK_TILES = 200
_SUBPIXEL = 4
_EXACT_IN_JAVASCRIPT = 2**53
_SCRIPTS = ("shapes.js", "popup.js", "search.js", "filters.js", "assessment.js")


def tile_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-tiles")


def tile_layer(
    scene: Scene, frame: Frame, folder: Path | None, name: str, workers: int, **options: Any
) -> dict[str, Any]:
    """Cut a scene into tiles, kept in a folder beside the page or else inside it.

    `options` are those of `TileCutter`.
    """
    addresses, stencils = {}, {}
    if folder:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for tile in TileCutter(scene.on(frame.grid), frame, **options).tiles(workers):
        if folder:
            tile.save(folder / name)
            addresses[tile.name] = tile.ending
        else:
            addresses[tile.name] = data_url(tile.data, tile.kind)
        if tile.stencil:
            stencils[tile.name] = data_url(tile.stencil, "png")
    return {
        "zoom": frame.zoom + 1,
        "folder": folder and f"{quote(folder.name)}/{quote(name)}",
        "tiles": addresses,
        "stencils": stencils,
    }


def _json_list(parts: Iterable[list[Any]]) -> msgspec.Raw:
    """Join lists as JSON text, which takes a tenth of the memory of Python's numbers."""
    texts = (msgspec.json.encode(part)[1:-1] for part in parts if part)
    return msgspec.Raw(b"[" + b",".join(texts) + b"]")


def _paths(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rings of polygons and the middles of other shapes, and whose each one is."""
    parts, owner = shapely.get_parts(shapes, return_index=True)
    parts, part = shapely.get_parts(parts, return_index=True)
    owner = owner[part]
    polygon = shapely.area(parts) > 0
    rings, ring = shapely.get_rings(parts[polygon], return_index=True)
    paths = np.concatenate([rings, shapely.centroid(parts[~polygon])])
    owners = np.concatenate([owner[polygon][ring], owner[~polygon]])
    return paths[np.argsort(owners, kind="stable")], owners


def shapes_data(geometries: np.ndarray, crs: str | None, grid: Grid) -> dict[str, Any]:
    """Return geometries as flat lists: steps between corners, and where rings and features end."""
    lists: dict[str, list[np.ndarray]] = {"steps": [], "corners": [], "rings": []}
    last = np.zeros((1, 2), np.int32)
    for rows in batches(np.arange(len(geometries))):
        shapes = grid.to_pixels(usable(geometries[rows]), crs)
        shapes[~(np.abs(shapely.bounds(shapes)) < 1e8).all(axis=1)] = None
        paths, owners = _paths(shapes)
        corners = (shapely.get_coordinates(paths) * _SUBPIXEL).round().astype(np.int32)
        corners = np.concatenate([last, corners])
        last = corners[-1:]
        lists["steps"].append(np.diff(corners, axis=0).ravel())
        lists["corners"].append(shapely.get_num_coordinates(paths))
        lists["rings"].append(np.bincount(owners, minlength=len(shapes)))
    joined = {name: _json_list(part.tolist() for part in parts) for name, parts in lists.items()}
    return {"unit": 1 / _SUBPIXEL, **joined}


def columns_data(rows: gpd.GeoDataFrame) -> dict[str, Any]:
    """Return the attributes by column, exactly. Text that repeats is stored once."""
    columns: dict[str, Any] = {}
    for name, values in rows.items():
        if name == rows.active_geometry_name:
            continue
        if values.dtype.kind in "iu" and (values.abs() >= _EXACT_IN_JAVASCRIPT).any():
            values = values.astype("string")
        if values.dtype.kind not in "iuf" and values.nunique() * 4 < len(values):
            codes, texts = values.factorize()
            columns[name] = {"codes": codes, "texts": plain_values(pd.Series(texts))}
        else:
            columns[name] = _json_list([plain_values(values)])
    return columns


@dataclass(frozen=True)
class _Cut:
    """How a map's imagery is cut into tiles."""

    gsd: float
    workers: int
    folder: Path | None = None
    """Where the tiles go. With none, they go inside the page."""
    earlier: Path | None = None
    near_buildings: bool = False


def _imagery_data(
    assessment: StoredAssessment, frame: Frame, shapes: np.ndarray, cut: _Cut
) -> dict[str, Any]:
    """Return the tile layers, and where on them each building was seen."""
    grid = assessment.grid

    def layer(scene: Scene, name: str, near: np.ndarray | None) -> dict[str, Any]:
        only = None if near is None else frame.grid.to_pixels(near, grid.crs)
        earlier = cut.earlier and cut.earlier / name
        return tile_layer(scene, frame, cut.folder, name, cut.workers, only=only, earlier=earlier)

    def mask_layer(task: str) -> dict[str, Any]:
        mask = assessment.open_mask(task)
        legend = assessment.record.masks[task]
        own_frame = Frame.over(grid, max(cut.gsd, mask.grid.gsd))
        return {
            **tile_layer(mask, own_frame, cut.folder, task, cut.workers, is_mask=True),
            "label": f"{title(task)} mask",
            "legend": list(zip(map(title, legend.classes), legend.colours, strict=True))[1:],
        }

    inside = (assessment.buildings["status"] != "outside").to_numpy(bool, na_value=True)
    steps = measured_steps(assessment)
    moved = np.flatnonzero(steps.any(axis=(1, 2)))
    middle = np.array([[grid.width, grid.height]]) / 2
    ends = frame.grid.from_grid(grid, middle + steps[moved].reshape(-1, 2))
    shifts = (ends - frame.grid.from_grid(grid, middle)).reshape(-1, 4).round(1)
    return {
        "imagery": {
            date: layer(scene, date, shapes[inside] if cut.near_buildings else None)
            for date, scene in assessment.scenes.items()
        },
        "covered": [
            {**layer(scene, f"covered-{number}", shapes[rows]), "rows": rows}
            for number, (scene, rows) in enumerate(covered_buildings(assessment, shapes), 1)
        ],
        "masks": [mask_layer(task) for task in assessment.pixel_masks],
        "shifts": dict(zip(moved.tolist(), shifts.tolist(), strict=True)),
        "missing": missing_imagery(assessment),
    }


def _changes_data(assessment: StoredAssessment) -> dict[int, Any] | None:
    """Return what the last update changed, by row, or None if there was no update."""
    if (changes := assessment.changes) is None:
        return None
    rows = pd.Index(assessment.buildings["building_id"]).get_indexer(changes["building_id"])
    return {
        row: {"isNew": change == "new", "before": before}
        for row, change, before in zip(
            rows.tolist(), changes["change"], plain_values(changes["before"]), strict=True
        )
        if row >= 0
    }


def _buildings_data(assessment: StoredAssessment) -> dict[str, Any]:
    """Return each building's class and columns, and what the columns mean."""
    rows = assessment.buildings
    theirs = assessment.user_columns
    identity = Identity.of(rows[theirs])
    colours = {**assessment.legend, NOT_ASSESSED: NOT_ASSESSED_COLOUR, NOT_A_BUILDING: "#ffffff"}
    numbers = {name: number for number, name in enumerate(colours)}
    chances = {name: f"p_{name.replace('-', '_')}" for name in assessment.legend}
    chances = {name: column for name, column in chances.items() if column in rows}
    verdict = assessment.verdicts.verdict.fillna("")
    task = assessment.task
    return {
        "classes": [
            {
                "name": name,
                "label": title(name),
                "colour": colour,
                "real": name in assessment.legend,
                "chanceColumn": chances.get(name),
            }
            for name, colour in colours.items()
        ],
        "labels": assessment.labels.map(numbers).fillna(numbers[NOT_ASSESSED]).to_numpy(int),
        "columns": columns_data(rows),
        "userColumns": theirs,
        "idColumn": identity.id_column,
        "addressColumns": identity.address_columns,
        "measurements": [
            name for name, dtype in rows.dtypes.items() if dtype.kind == "f" and name not in theirs
        ],
        "confidence": "confidence" if task == "damage" else f"{task}_confidence",
        "reviewed": np.flatnonzero(~verdict.isin(["", UNSURE])),
        "unsure": np.flatnonzero(verdict == UNSURE),
        "changes": _changes_data(assessment),
        "reasons": REASONS,
    }


def _page(assessment: StoredAssessment, cut: _Cut) -> MapPage:
    grid = assessment.grid
    frame = Frame.over(grid, cut.gsd)
    shapes = assessment.buildings.geometry.to_numpy()
    heading = f"{title(assessment.task)} assessment"
    notes = reader_notes(assessment)
    if cut.near_buildings:
        notes.append("To keep this map small, it shows imagery only near the buildings.")
    if "pre" in assessment.scenes:
        notes.append("Where one side of the swipe is grey, there is no imagery of that date.")
    data = {
        **frame.describe(),
        **_imagery_data(assessment, frame, shapes, cut),
        **_buildings_data(assessment),
        "title": heading,
        "view": frame.grid.outline_of(grid).bounds,
        "placed": grid.crs is not None,
        "hasScale": assessment.record.has_scale,
        "metresPerPixel": frame.grid.gsd,
        "shapes": shapes_data(shapes, grid.crs, frame.grid),
        "notes": notes,
        "credits": credits(assessment),
    }
    return offline_map(heading, _SCRIPTS, data)


def _count_tiles(assessment: StoredAssessment, gsd: float) -> int:
    grid = Frame.over(assessment.grid, gsd).grid
    return sum(len(scene.on(grid).blocks(TILE)) for scene in assessment.scenes.values())


def build_map(assessment: StoredAssessment) -> folium.Map:
    """Return the map with its imagery inside, as sharp as a notebook can bear."""
    gsd = assessment.grid.gsd
    while _count_tiles(assessment, gsd) > _NOTEBOOK_TILES:
        gsd *= 2
    return _page(assessment, _Cut(gsd, worker_count(None))).to_folium()


def write_map(
    assessment: StoredAssessment,
    path: Path,
    workers: int,
    thrifty: bool = False,
    earlier: Path | None = None,
) -> None:
    """Write the page, with large imagery in a folder of tiles beside it.

    A `thrifty` map of large imagery costs a fraction of the run: it is no sharper than what the
    model saw and, if the buildings were given, shows only the ground around them. The tiles of an
    `earlier` page are used again wherever the imagery has not changed.
    """
    gsd = assessment.grid.gsd
    if _count_tiles(assessment, gsd) <= _INLINE_TILES:
        cut = _Cut(gsd, workers)
    else:
        cut = _Cut(
            gsd=max(gsd, assessment.record.gsd_m) if thrifty else gsd,
            workers=workers,
            folder=tile_folder(path),
            earlier=earlier and tile_folder(earlier),
            near_buildings=thrifty and assessment.record.outlines == "given",
        )
    _page(assessment, cut).save(path)


def photos_map(photos: Sequence[StoredAssessment]) -> MapPage:
    """Return a page that lists every photo, with a marker for each that has a position."""
    entries = []
    for photo in photos:
        position = photo.record.inputs.post[0].position
        flooded = photo.record.models[photo.task].flooded_classes or []
        counts = photo.counts
        found = [
            name
            for name in photo.legend
            if counts[name] and (photo.task == "damage" or name in flooded)
        ]
        entries.append(
            {
                "at": position and position[::-1],
                "name": photo.folder.name,
                "folder": quote(photo.folder.name),
                "overlay": bool(photo.pixel_masks),
                "colour": photo.legend[found[-1]] if found else "#ffffff",
                "counts": [[title(name), count] for name, count in counts.items()],
            }
        )
    return offline_map("Photos", ["photos.js"], {"photos": entries})
