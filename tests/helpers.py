"""Small inputs made on the spot, and ways to compare results."""

import warnings
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

ROOT = Path(__file__).parent.parent
AFTER, BEFORE = ROOT / "data/after.tif", ROOT / "data/before.tif"
OUTLINES, POINTS = ROOT / "data/outlines.geojson", ROOT / "data/points.csv"
UTM = "EPSG:32610"
ORIGIN = Affine(0.5, 0, 540_000, 0, -0.5, 4_300_000)
TINY_TOKENS = {
    "network.pretrained": False,
    "network.encoder": "test_vit",
    "network.taps": [1, 2],
    "chip.pixels": 48,
    "views": 2,
    "false_outlines": "",
}
"""Settings that make a recipe on frozen features quick."""


def noise(height=200, width=300, bands=3, dtype="uint8", seed=0):
    return np.random.default_rng(seed).integers(20, 236, (bands, height, width)).astype(dtype)


def read(path, **options):
    with rasterio.open(path) as raster:
        return raster.read(**options)


def save(path, data, transform=ORIGIN, crs=UTM, tags=None, mask=None, roles=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = data.shape
    driver = options.pop("driver", "GTiff")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with rasterio.open(
            path, "w", driver, width, height, count, crs, transform, data.dtype, **options
        ) as raster:
            if roles:
                raster.colorinterp = [rasterio.enums.ColorInterp[role] for role in roles]
            raster.write(data)
            raster.update_tags(**tags or {})
            if mask is not None:
                raster.write_mask(mask)
    return path


def at(col, row):
    """Return the transform of a raster that starts at a pixel of the sample's grid."""
    return ORIGIN @ Affine.translation(col, row)


def warped(source, path, crs=None, scale=1.0, degrees=0):
    """Save a raster again in another CRS, pixel size or rotation, with an alpha band."""
    with rasterio.open(source) as raster:
        transform, width, height = calculate_default_transform(
            raster.crs, crs or raster.crs, *raster.shape[::-1], *raster.bounds
        )
        transform, width, height = (
            transform @ Affine.scale(1 / scale),
            round(width * scale),
            round(height * scale),
        )
        if degrees:
            side = round(np.hypot(width, height))
            transform @= (
                Affine.translation(width / 2, height / 2)
                @ Affine.rotation(degrees)
                @ Affine.translation(-side / 2, -side / 2)
            )
            width = height = side
        data = np.zeros((4, height, width), np.uint8)
        where = {
            "src_transform": raster.transform,
            "src_crs": raster.crs,
            "dst_transform": transform,
            "dst_crs": crs or raster.crs,
        }
        reproject(raster.read(), data[:3], resampling=Resampling.lanczos, **where)
        reproject(np.full(raster.shape, 255, np.uint8), data[3], **where)
    return save(path, data, transform, where["dst_crs"], photometric="rgb", alpha="yes")


def layer(shapes, **columns):
    """Return a layer of shapes, or (col, row) points, given in the sample's pixels."""
    shapes = [shapely.Point(shape) if isinstance(shape, tuple) else shape for shape in shapes]
    return gpd.GeoDataFrame(
        columns, geometry=gpd.GeoSeries(shapes).affine_transform(ORIGIN.to_shapely()), crs=UTM
    )


def stored(folder):
    return gpd.read_file(folder / "buildings.gpkg", layer="buildings")


def paired(first, second, iou=0.5):
    """Return the rows of two tables of buildings that are the same building."""
    from geodamage.layers.matching import match_outlines

    rows = match_outlines(
        first.geometry.to_numpy(), second.to_crs(first.crs).geometry.make_valid().to_numpy(), iou
    )
    return first.iloc[rows[0]].reset_index(), second.iloc[rows[1]].reset_index()
