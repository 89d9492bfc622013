"""Fits each fire engine to one observed fire and scores it on another, beside even growth.

    python benchmarks/fire_calibration.py DATA

DATA holds `fire/buck-2017` and `fire/pier-2017`. Each day is predicted from the perimeter
observed the day before. The score is the IoU of newly burnt ground, pooled over the days.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
from rasterio.features import rasterize

from geodamage.fire.automaton import Simulator
from geodamage.fire.landscape import Landscape, Wind
from geodamage.fire.physical import Engine
from geodamage.fire.rothermel import Moisture
from geodamage.fire.settings import Physics
from geodamage.fire.terrain import Terrain

DAYS = 12
RUNS = 9
MOST_STEPS = 40
P_H = (0.2, 0.25, 0.3, 0.4, 0.58)
CALM = Wind((0,), (0,), (0,))

Forecast = Callable[[int, np.ndarray], np.ndarray]
"""From a day's number and what had burnt, to the step at which each cell burns."""


@dataclass
class Fire:
    name: str
    landscape: Landscape
    days: list[tuple[np.ndarray, np.ndarray]]
    """What had burnt by one day, and what burnt on the next."""

    @classmethod
    def read(cls, folder: Path) -> Fire:
        terrain = Terrain.open(
            {"canopy": folder / "canopy-cover.tif", "canopy_density": folder / "canopy-density.tif"}
        )
        grid = terrain.grid()
        burns = gpd.read_file(folder / "daily-burn.gpkg").to_crs(grid.crs).sort_values("Date")
        masks = np.logical_or.accumulate(
            [
                rasterize([shape], grid.box.shape, transform=grid.transform) > 0
                for shape in burns.geometry
            ]
        )
        following = np.flatnonzero(pd.to_datetime(burns["Date"]).diff().dt.days == 1)[:DAYS]
        days = [(masks[index - 1], masks[index] & ~masks[index - 1]) for index in following]
        return cls(folder.name, terrain.read(grid), days)

    def scores(self, forecast: Forecast) -> np.ndarray:
        """Return the IoU for each number of steps in a day."""
        common = np.zeros(MOST_STEPS + 1)
        either = np.zeros(MOST_STEPS + 1)
        for day, (burnt, new) in enumerate(self.days):
            steps = np.ceil(forecast(day, burnt)).clip(0, MOST_STEPS + 1).astype(int)
            right, wrong = (
                np.bincount(steps[part], minlength=MOST_STEPS + 2)[:-1].cumsum()
                for part in (new, ~new & ~burnt)
            )
            common += right
            either += wrong + new.sum()
        return common / either

    def physical(self) -> dict[str, float]:
        """Score the default settings. Only the hours for which a fire burns each day are free."""
        engine = Engine(self.landscape, Physics())

        def forecast(day: int, burnt: np.ndarray) -> np.ndarray:
            rng = np.random.default_rng(day)
            return engine.burn(burnt, MOST_STEPS, CALM, Moisture(), rng).arrival

        return {f"`--hours {hours}`": iou for hours, iou in enumerate(self.scores(forecast))}

    def automaton(self) -> dict[str, float]:
        found = {}
        for p_h in P_H:
            simulator = Simulator(self.landscape, CALM, MOST_STEPS, 1, p_h)

            def forecast(day: int, burnt: np.ndarray, run: Callable = simulator.run) -> np.ndarray:
                rngs = [np.random.default_rng([day, number]) for number in range(RUNS)]
                return np.floor(np.median([run(burnt, rng) for rng in rngs], axis=0))

            for steps, iou in enumerate(self.scores(forecast)[1:], 1):
                found[f"`--p-h {p_h} --step-hours {24 / steps:.2f}`"] = iou
        return found

    def even(self) -> dict[str, float]:
        def forecast(_: int, burnt: np.ndarray) -> np.ndarray:
            return cv2.distanceTransform((~burnt).view(np.uint8), cv2.DIST_L2, 5)

        return {f"{cells} cells": iou for cells, iou in enumerate(self.scores(forecast))}


def main(data: Path) -> None:
    fires = [Fire.read(data / "fire" / name) for name in ("buck-2017", "pier-2017")]
    print("| Method | Fitted on | Setting for a day | Scored on | IoU |\n|---|---|---|---|---|")
    for method in (Fire.physical, Fire.automaton, Fire.even):
        scores = {fire.name: method(fire) for fire in fires}
        for fitted, scored in itertools.permutations(scores):
            best = max(scores[fitted], key=scores[fitted].get)
            print(
                f"| {method.__name__} | {fitted} | {best} | {scored} | {scores[scored][best]:.3f} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
