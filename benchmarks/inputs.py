"""Large inputs, built as mosaics of real xBD scenes, with their outlines."""

from __future__ import annotations

import itertools
import random
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.windows import Window

from geodamage.datasets.samples import Sample
from geodamage.datasets.xbd import read_xbd

SCENE, CRS, TRANSFORM = 1024, "EPSG:32610", Affine(0.48, 0, 500_000, 0, -0.48, 4_300_000)
LAYOUTS = {
    "jpeg-tiled": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90, "tiled": True},
    "jpeg-striped": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
    "deflate-tiled": {"compress": "deflate", "zlevel": 1, "tiled": True},
    "deflate-striped": {"compress": "deflate", "zlevel": 1},
}


@cache
def scenes(data: Path) -> list[Sample]:
    """Return every scene in a fixed random order, so that a mosaic is as built-up as xBD is."""
    found = read_xbd(data / "xbd")
    return random.Random(0).sample(found, len(found))


@cache
def _pixels(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()


def mosaic(data: Path, work: Path, side: int, layout: str = "jpeg-tiled") -> Path:
    """Return a raster of `side` x `side` scenes."""
    path, size = work / f"{side}-{layout}.tif", side * SCENE
    if not path.exists():
        draft, order = path.with_suffix(".draft"), itertools.cycle(scenes(data))
        with rasterio.open(
            draft,
            "w",
            "GTiff",
            size,
            size,
            3,
            CRS,
            TRANSFORM,
            "uint8",
            bigtiff="if_safer",
            **LAYOUTS[layout],
        ) as raster:
            for row in range(side):
                strip = np.concatenate([_pixels(next(order).image) for _ in range(side)], axis=2)
                raster.write(strip, window=Window(0, row * SCENE, size, SCENE))
        draft.rename(path)
    return path


def outlines(data: Path, work: Path, side: int, count: int | None = None) -> Path:
    """Return a mosaic's buildings. For a larger `count`, they repeat with small random offsets."""
    path = work / f"{side}-{count}.gpkg"
    if not path.exists():
        places = zip(np.ndindex(side, side), itertools.cycle(scenes(data)))
        shapes = np.concatenate(
            [
                shapely.transform(s.features, lambda xy, p=p: xy + np.array(p[::-1]) * SCENE)
                for p, s in places
            ]
        )
        shapes = shapes[shapely.area(shapes) > 1]
        if count:
            rng = np.random.default_rng(0)
            shapes = np.resize(rng.permutation(shapes), count)
            offsets = np.repeat(
                rng.uniform(-1, 1, (count, 2)), shapely.get_num_coordinates(shapes), axis=0
            )
            shapes = shapely.transform(shapes, lambda xy: xy + offsets)
        gpd.GeoSeries(shapes, crs=CRS).affine_transform(TRANSFORM.to_shapely()).to_file(path)
    return path


def class_mask(data: Path, work: Path, side: int) -> Path:
    """Return a mosaic's buildings as a footprint model's three classes."""
    from rasterio.features import rasterize

    from geodamage.footprints import targets

    path, size = work / f"{side}-classes.tif", side * SCENE
    if not path.exists():
        shapes = gpd.read_file(outlines(data, work, side)).geometry
        numbers = rasterize(
            zip(shapes, itertools.count(1)), (size, size), transform=TRANSFORM, dtype="int32"
        )
        with rasterio.open(
            path,
            "w",
            "GTiff",
            size,
            size,
            1,
            CRS,
            TRANSFORM,
            "uint8",
            compress="deflate",
            tiled=True,
        ) as raster:
            raster.write(targets(numbers), 1)
    return path


def flight(data: Path, work: Path, count: int) -> Path:
    """Return a folder of overlapping 128-pixel tiles."""
    folder, source = work / f"flight-{count}", mosaic(data, work, 12)
    if not folder.exists():
        folder.mkdir()
        with rasterio.open(source) as raster:
            for number, (row, col) in zip(
                range(count), np.ndindex(100, int(count**0.5)), strict=False
            ):
                window = Window(col * 120, row * 120, 128, 128)
                with rasterio.open(
                    folder / f"{number}.tif",
                    "w",
                    "GTiff",
                    128,
                    128,
                    3,
                    CRS,
                    raster.window_transform(window),
                    "uint8",
                ) as tile:
                    tile.write(raster.read(window=window))
    return folder
