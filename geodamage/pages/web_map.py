"""`map.html`: the imagery, masks and buildings of an assessment, in a page that works offline."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import folium
import geopandas as gpd
import numpy as np
import shapely

from ..assessment.stored import StoredAssessment
from ..assessment.summary import REASONS, caveats, is_lower_bound
from ..grid import Grid
from ..imagery import Scene
from ..layers import usable
from ..palette import NOT_A_BUILDING, NOT_ASSESSED, NOT_ASSESSED_COLOUR, title
from ..workers import worker_count
from .map_tiles import TILE, Frame, tiles
from .pictures import data_url
from .rendering import offline_map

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


def tile_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-tiles")


def tile_layer(
    scene: Scene, frame: Frame, folder: Path | None, name: str, workers: int, **options: Any
) -> dict[str, Any]:
    """Cut a scene into tiles, kept in a folder beside the page or else inside it."""
    addresses = {}
    for tile, kind, data in tiles(scene.on(frame.grid), frame, workers, **options):
        if folder is None:
            addresses[tile] = data_url(data, kind)
        else:
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"{tile}.{kind}").write_bytes(data)
            addresses[tile] = kind
    return {
        "name": name,
        "zoom": frame.zoom + 1,
        "folder": folder and f"{quote(folder.name)}/{name}",
        "tiles": addresses,
    }


def shapes_data(geometries: np.ndarray, crs: str | None, grid: Grid) -> dict[str, Any]:
    """Return geometries as flat lists: steps between corners, and where rings and features end."""
    shapes = grid.to_pixels(geometries, crs)
    shapes[~(np.abs(shapely.bounds(shapes)) < 1e8).all(axis=1)] = None
    parts, owner = shapely.get_parts(shapes, return_index=True)
    parts, part = shapely.get_parts(parts, return_index=True)
    owner, polygon = owner[part], shapely.area(parts) > 0
    rings, ring = shapely.get_rings(parts[polygon], return_index=True)
    paths = np.concatenate([rings, shapely.centroid(parts[~polygon])])
    owners = np.concatenate([owner[polygon][ring], owner[~polygon]])
    paths = paths[np.argsort(owners, kind="stable")]
    corners = (shapely.get_coordinates(paths) * _SUBPIXEL).round().astype(np.int64)
    return {
        "unit": 1 / _SUBPIXEL,
        "steps": np.diff(corners, axis=0, prepend=0).ravel().tolist(),
        "corners": shapely.get_num_coordinates(paths).tolist(),
        "rings": np.bincount(owners, minlength=len(shapes)).tolist(),
    }


def columns_data(rows: gpd.GeoDataFrame) -> dict[str, Any]:
    """Return the attributes by column, as text where JavaScript's numbers would round them."""
    columns: dict[str, Any] = {}
    for name, values in rows.drop(columns=rows.active_geometry_name).items():
        if name.startswith("p_") or name.endswith("confidence"):
            values = values.round(3) if values.dtype.kind == "f" else values
        values = values if values.dtype.kind == "f" else values.astype("string")
        if values.dtype.kind != "f" and values.nunique() * 4 < len(values):
            codes, texts = values.factorize()
            columns[name] = {"codes": codes.tolist(), "texts": texts.tolist()}
        else:
            columns[name] = json.loads(values.to_json(orient="values"))
    return columns


def _count_tiles(assessment: StoredAssessment, frame: Frame) -> int:
    return sum(len(scene.on(frame.grid).blocks(TILE)) for scene in assessment.scenes.values())


def _page(
    assessment: StoredAssessment,
    gsd: float,
    folder: Path | None,
    workers: int,
    near_buildings: bool = False,
) -> folium.Map:
    grid = assessment.grid
    frame = Frame.over(grid, gsd)
    shapes = usable(assessment.rows.geometry.to_numpy())
    only = shapely.STRtree(frame.grid.to_pixels(shapes, grid.crs)) if near_buildings else None
    imagery = {
        date: tile_layer(scene, frame, folder, date, workers, only=only)
        for date, scene in assessment.scenes.items()
    }
    masks = []
    for task in sorted(assessment.record.column_tasks):
        # A mask of painted buildings only repeats their outlines, so a coarse one will do.
        own = task in assessment.pixel_masks
        mask = assessment.open_mask(task)
        coarse = Frame.over(grid, max(gsd, mask.grid.gsd) * (1 if own else 4))
        layer = tile_layer(mask, coarse, folder, task, workers, is_mask=True)
        legend = assessment.record.masks[task]
        masks.append(
            {
                **layer,
                "label": f"{title(task)} mask",
                "shown": own,
                "legend": [*zip(legend.classes, legend.colours, strict=True)][1:] * own,
            }
        )
    # A page travels, and the folders on the analyst's disk are nobody's business.
    file_names = assessment.rows["source"].astype("string").str.replace(r".*[/\\]", "", regex=True)
    colours = {**assessment.legend, NOT_ASSESSED: NOT_ASSESSED_COLOUR, NOT_A_BUILDING: "#ffffff"}
    data = {
        **frame.describe(),
        "title": f"{title(assessment.task)} assessment",
        "view": frame.grid.outline_of(grid).bounds,
        "placed": grid.crs is not None,
        "metresPerPixel": frame.grid.gsd,
        "imagery": imagery,
        "masks": masks,
        "classes": [
            {
                "name": name,
                "label": title(name),
                "colour": colour,
                "real": name in assessment.legend,
            }
            for name, colour in colours.items()
        ],
        "labels": assessment.labels.map({name: index for index, name in enumerate(colours)})
        .fillna(len(colours) - 2)
        .astype(int)
        .tolist(),
        "confidence": "confidence"
        if assessment.task == "damage"
        else f"{assessment.task}_confidence",
        "reviewed": np.flatnonzero(assessment.verdicts.verdict.notna()).tolist(),
        "shapes": shapes_data(shapes, grid.crs, frame.grid),
        "columns": columns_data(assessment.rows.assign(source=file_names)),
        "reasons": REASONS,
        "atLeast": is_lower_bound(assessment),
        "notes": caveats(assessment),
    }
    return offline_map(data["title"], ["shapes.js", "popup.js", "assessment.js"], data)


def build_map(assessment: StoredAssessment) -> folium.Map:
    """Return the map with its imagery inside, as sharp as a notebook can bear."""
    gsd = assessment.grid.gsd
    while _count_tiles(assessment, Frame.over(assessment.grid, gsd)) > _NOTEBOOK_TILES:
        gsd *= 2
    return _page(assessment, gsd, None, worker_count(None))


def write_map(
    assessment: StoredAssessment, path: Path, workers: int, thrifty: bool = False
) -> None:
    """Write the page, with large imagery in a folder of tiles beside it.

    A `thrifty` map of large imagery costs a fraction of the run: it is no sharper than what the
    model saw and, if the buildings were given, shows only the ground around them.
    """
    grid = assessment.grid
    large = _count_tiles(assessment, Frame.over(grid, grid.gsd)) > _INLINE_TILES
    gsd = max(grid.gsd, assessment.record.gsd_m) if thrifty and large else grid.gsd
    near_buildings = thrifty and large and assessment.record.outlines == "given"
    _page(assessment, gsd, tile_folder(path) if large else None, workers, near_buildings).save(
        str(path)
    )


def photos_map(photos: Sequence[StoredAssessment]) -> folium.Map:
    """Return a map with a marker where each photo was taken."""
    marks = []
    for photo in photos:
        if position := photo.record.inputs.post[0].position:
            flooded = photo.record.models[photo.task].flooded_classes or []
            worst = [
                name
                for name in photo.legend
                if photo.counts[name] and (photo.task == "damage" or name in flooded)
            ]
            marks.append(
                {
                    "at": position[::-1],
                    "name": photo.folder.name,
                    "folder": quote(photo.folder.name),
                    "overlay": bool(photo.pixel_masks),
                    "colour": photo.legend[worst[-1]] if worst else "#ffffff",
                    "counts": [[title(name), count] for name, count in photo.counts.items()],
                }
            )
    return offline_map("Photos", ["photos.js"], {"photos": marks})
