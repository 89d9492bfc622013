"""xBD's scenes through `infer`, for the benchmarks of accuracy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd
import rasterio
from sklearn.metrics import f1_score

import geodamage
from geodamage.datasets.samples import Sample
from geodamage.palette import GRADES

Rows = Iterator[tuple[str, str]]
"""Measures and their values."""


def outlines(scene: Sample) -> gpd.GeoDataFrame:
    """Return a scene's true buildings with their grades, in its own CRS or pixels."""
    with rasterio.open(scene.image) as raster:
        shapes = gpd.GeoSeries(scene.features, crs=raster.crs)
        placed = shapes.affine_transform(raster.transform.to_shapely())
    return gpd.GeoDataFrame({"grade": scene.labels}, geometry=placed)


def macro_f1(table: pd.DataFrame) -> float:
    """Return the mean F1 of the four grades. A building with no grade counts as wrong."""
    known = table[table.grade.notna()]
    return f1_score(known.grade, known.damage.fillna(""), labels=GRADES, average="macro")


@dataclass
class Grader:
    """Runs `infer` with one damage model, in a scratch folder."""

    model: str | Path
    work: Path
    runs: int = 0

    def infer(self, raster: object, **options: object) -> geodamage.Assessment:
        self.runs += 1
        options = {"model": self.model, "output": self.work / f"run-{self.runs}", **options}
        return geodamage.infer(raster, overwrite=True, map=False, gsd=0.48, **options)

    def given(self, scenes: list[Sample], options: Callable[[Sample], dict]) -> pd.DataFrame:
        """Return the rows of several scenes, each run with the options that it is given."""
        tables = []
        for scene in scenes:
            if len(scene.features):
                result = self.infer(scene.image, **options(scene))
                table = pd.DataFrame(result.buildings).drop(columns="geometry")
                tables.append(table.assign(unfamiliar=bool(result.record.unfamiliar)))
        return pd.concat(tables, ignore_index=True)
