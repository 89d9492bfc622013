"""Large inputs, built as mosaics of real xBD scenes. Each is made once, and kept."""

from __future__ import annotations

import datetime as dt
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pystac
import rasterio
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window

from geodamage.datasets.samples import Sample
from geodamage.datasets.xbd import read_xbd
from geodamage.footprints import targets

SCENE = 1024
CRS = "EPSG:32610"
TRANSFORM = Affine(0.48, 0, 500_000, 0, -0.48, 4_300_000)
LAYOUTS = {
    "jpeg-tiled": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90, "tiled": True},
    "jpeg-striped": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
    "deflate-tiled": {"compress": "deflate", "zlevel": 1, "tiled": True},
    "deflate-striped": {"compress": "deflate", "zlevel": 1},
}
_LOT_PIXELS = 64


@lru_cache(maxsize=256)
def _pixels(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()


@contextmanager
def _new_raster(
    path: Path, width: int, height: int, layout: str, transform: Affine = TRANSFORM, bands: int = 3
) -> Iterator[rasterio.io.DatasetWriter]:
    draft = path.with_suffix(".draft")
    options = {"bigtiff": "if_safer", **LAYOUTS[layout]}
    with rasterio.open(
        draft, "w", "GTiff", width, height, bands, CRS, transform, "uint8", **options
    ) as raster:
        yield raster
    draft.rename(path)


def _joined(path: Path, images: Iterable[Path], width: int, height: int, layout: str) -> Path:
    """Lay images side by side, row after row, and start again when they run out."""
    if not path.exists():
        order = itertools.cycle(images)
        with _new_raster(path, width, height, layout) as raster:
            for top in range(0, height, SCENE):
                row = [_pixels(next(order)) for _ in range(math.ceil(width / SCENE))]
                strip = np.concatenate(row, axis=2)[:, : height - top, :width]
                raster.write(strip, window=Window(0, top, width, strip.shape[1]))
    return path


def _cut(source: Path, path: Path, window: Window, layout: str = "jpeg-tiled") -> Path:
    if not path.exists():
        with rasterio.open(source) as whole:
            transform = whole.window_transform(window)
            with _new_raster(path, window.width, window.height, layout, transform) as part:
                part.write(whole.read(window=window))
    return path


@dataclass
class Inputs:
    """Makes inputs in `work` from `data`. A `side` is a number of scenes of 1,024 pixels."""

    data: Path
    work: Path

    @cached_property
    def scenes(self) -> list[Sample]:
        """Every scene in a fixed random order, so that a mosaic is as built-up as xBD is."""
        found = read_xbd(self.data / "xbd")
        return random.Random(0).sample(found, len(found))

    def mosaic(self, side: int, layout: str = "jpeg-tiled") -> Path:
        images = (scene.image for scene in self._lazily())
        path = self.work / f"{side}-{layout}.tif"
        return _joined(path, images, side * SCENE, side * SCENE, layout)

    def _lazily(self) -> Iterator[Sample]:
        """Yield the scenes. They are not read for an input that is there already."""
        yield from self.scenes

    def earlier(self, side: int) -> Path:
        """Return the mosaic's ground before the event."""
        images = (scene.pre or scene.image for scene in self._lazily())
        path = self.work / f"{side}-earlier.tif"
        return _joined(path, images, side * SCENE, side * SCENE, "jpeg-tiled")

    def second_flight(self, side: int) -> Path:
        """Return a quarter of the mosaic, as a new file."""
        window = Window(0, 0, side * SCENE // 2, side * SCENE // 2)
        return _cut(self.mosaic(side), self.work / f"{side}-second.tif", window)

    def city(self, side: int) -> Path:
        """Return a mosaic of the four scenes with the most buildings."""

        def densest() -> Iterator[Path]:
            for scene in sorted(self.scenes, key=lambda scene: -len(scene.features))[:4]:
                yield scene.image

        path = self.work / f"{side}-city.tif"
        return _joined(path, densest(), side * SCENE, side * SCENE, "jpeg-tiled")

    def wide(self, height: int) -> Path:
        """Return a striped file that is 60,000 pixels wide."""
        images = (scene.image for scene in self._lazily())
        return _joined(self.work / f"wide-{height}.tif", images, 60_000, height, "jpeg-striped")

    def drone(self, side: int) -> Path:
        """Return `side` x `side` tiles of 4,096 pixels at 3 cm, enlarged, with no overviews."""
        path = self.work / f"{side}-drone.tif"
        if not path.exists():
            ground = _pixels(self.city(2)).transpose(1, 2, 0)
            transform = TRANSFORM @ Affine.scale(1 / 16)
            with _new_raster(path, side * 4096, side * 4096, "jpeg-tiled", transform) as raster:
                for row, col in np.ndindex(side, side):
                    part = ground[row * 256 : (row + 1) * 256, col * 256 : (col + 1) * 256]
                    enlarged = cv2.resize(part, (4096, 4096)).transpose(2, 0, 1)
                    raster.write(enlarged, window=Window(col * 4096, row * 4096, 4096, 4096))
        return path

    def catalog(self, side: int) -> Path:
        """Return a STAC catalog with an item for each scene of the mosaic."""
        folder = self.work / f"{side}-stac"
        if not (folder / "catalog.json").exists():
            folder.mkdir(exist_ok=True)
            catalog = pystac.Catalog("event", "A mosaic of xBD scenes")
            for row, col in np.ndindex(side, side):
                window = Window(col * SCENE, row * SCENE, SCENE, SCENE)
                image = _cut(self.mosaic(side), folder / f"{row}-{col}.tif", window)
                box = shapely.box(*rasterio.windows.bounds(window, TRANSFORM))
                area = gpd.GeoSeries([box], crs=CRS).to_crs(4326)[0]
                date = dt.datetime(2024, 9, 15, tzinfo=dt.UTC)
                item = pystac.Item(image.stem, area.__geo_interface__, area.bounds, date, {})
                item.add_asset("visual", pystac.Asset(f"../{image.name}", roles=["visual"]))
                catalog.add_item(item)
            catalog.normalize_and_save(str(folder), pystac.CatalogType.SELF_CONTAINED)
        return folder / "catalog.json"

    def parcels(self, side: int) -> Path:
        """Return square lots, 31 m wide, that cover the mosaic."""
        path = self.work / f"{side}-parcels.gpkg"
        if not path.exists():
            left, top = np.indices((side * SCENE // _LOT_PIXELS,) * 2).reshape(2, -1) * _LOT_PIXELS
            lots = shapely.box(left, top, left + _LOT_PIXELS, top + _LOT_PIXELS)
            gpd.GeoSeries(lots, crs=CRS).affine_transform(TRANSFORM.to_shapely()).to_file(path)
        return path

    def outlines(self, side: int, count: int | None = None) -> Path:
        """Return a mosaic's buildings. For a larger `count`, they repeat with small offsets."""
        path = self.work / f"{side}-{count}.gpkg"
        if not path.exists():
            parts = []
            for (row, col), scene in zip(np.ndindex(side, side), itertools.cycle(self.scenes)):
                corner = np.array([col, row]) * SCENE
                parts.append(shapely.transform(scene.features, corner.__add__))
            shapes = np.concatenate(parts)
            shapes = shapes[shapely.area(shapes) > 1]
            moves = np.zeros((len(shapes), 2))
            if count:
                rng = np.random.default_rng(0)
                shapes = np.resize(rng.permutation(shapes), count)
                moves = rng.uniform(-1, 1, (count, 2))
            moves = moves.repeat(shapely.get_num_coordinates(shapes), axis=0)
            shapes = shapely.transform(shapes, lambda xy: np.stack(TRANSFORM @ (xy + moves).T, 1))
            gpd.GeoSeries(shapes, crs=CRS).to_file(path)
        return path

    def class_mask(self, side: int) -> Path:
        """Return a mosaic's buildings as a footprint model's three classes."""
        path = self.work / f"{side}-classes.tif"
        size = side * SCENE
        if not path.exists():
            shapes = zip(gpd.read_file(self.outlines(side)).geometry, itertools.count(1))
            numbers = rasterize(shapes, (size, size), transform=TRANSFORM, dtype="int32")
            with _new_raster(path, size, size, "deflate-tiled", bands=1) as raster:
                raster.write(targets(numbers), 1)
        return path

    def flight(self, count: int) -> Path:
        """Return a folder of overlapping 128-pixel tiles."""
        folder = self.work / f"flight-{count}"
        folder.mkdir(exist_ok=True)
        for number in range(count):
            row, col = divmod(number, math.isqrt(count))
            window = Window(col * 120, row * 120, 128, 128)
            _cut(self.mosaic(12), folder / f"{number}.tif", window, "deflate-striped")
        return folder
