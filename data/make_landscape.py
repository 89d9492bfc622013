"""Renders the synthetic hills around the sample suburb: elevation, FBFM40 fuel and wind."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine

SIDE, CRS, TRANSFORM = 200, "EPSG:32610", Affine(30, 0, 537_990, 0, -30, 4_303_510)
GRASS, SHRUB, TIMBER, URBAN, WATER = 102, 145, 165, 91, 98


def main(folder: Path) -> None:
    rng = np.random.default_rng(4)

    def noise(cells: int) -> np.ndarray:
        return cv2.resize(
            rng.standard_normal((cells, cells)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC
        )

    rows, cols = np.indices((SIDE, SIDE))
    from_river = np.abs(rows - 160 - 9 * np.sin(cols / 22) + cols / 8)
    elevation = 120 + np.tanh(from_river / 60) * (
        160 + 45 * noise(6) + 14 * noise(16) + 3 * noise(45)
    )
    wooded = noise(9) + 0.5 * noise(30) + (elevation - 230) / 70
    fuel = np.select([from_river < 1.3, wooded > 0.7, wooded > -0.3], [WATER, TIMBER, SHRUB], GRASS)
    fuel[117:128, 67:82] = URBAN
    for name, values in (("elevation", elevation.round()), ("fuel", fuel)):
        with rasterio.open(
            folder / f"{name}.tif",
            "w",
            "GTiff",
            SIDE,
            SIDE,
            1,
            CRS,
            TRANSFORM,
            "int16",
            32767,
            compress="deflate",
        ) as raster:
            raster.write(values.astype("int16"), 1)
    (folder / "wind.csv").write_text("hour,speed,from\n0,6,45\n3,8.5,60\n6,4,110\n")


if __name__ == "__main__":
    main(Path(__file__).parent)
