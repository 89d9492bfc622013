"""Fits the fire simulator to one observed fire and scores it on another, beside even growth.

    python benchmarks/fire_calibration.py DATA

DATA holds `fire/buck-2017` and `fire/pier-2017`. Each day is predicted from the perimeter
observed the day before. The score is the IoU of newly burnt ground, pooled over the days.
"""

from __future__ import annotations

import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
from rasterio.features import rasterize

from geodamage.fire import terrain
from geodamage.fire.landscape import Landscape, Wind
from geodamage.fire.simulator import Simulator

DAYS, RUNS, MOST_STEPS = 12, 9, 40
P_H = (0.2, 0.25, 0.3, 0.4, 0.58)


@dataclass
class Fire:
    name: str
    landscape: Landscape
    days: list[tuple[np.ndarray, np.ndarray]]
    """What had burnt by one day, and what burnt on the next."""

    @classmethod
    def read(cls, folder: Path) -> Fire:
        scenes = terrain.open_rasters(
            {
                "canopy": folder / "canopy-cover.tif",
                "canopy_density": folder / "canopy-density.tif",
            },
            None,
        )
        grid = terrain.common_grid(scenes, None)
        burns = gpd.read_file(folder / "daily-burn.gpkg").to_crs(grid.crs).sort_values("Date")
        masks = np.logical_or.accumulate(
            [
                rasterize([shape], grid.box.shape, transform=grid.transform) > 0
                for shape in burns.geometry
            ]
        )
        following = np.flatnonzero(pd.to_datetime(burns["Date"]).diff().dt.days == 1)[:DAYS]
        return cls(
            folder.name,
            terrain.read_landscape(scenes, grid),
            [(masks[i - 1], masks[i] & ~masks[i - 1]) for i in following],
        )

    def scores(self, p_h: float | None) -> np.ndarray:
        """Return the IoU for each number of steps a day, or of cells of even growth."""
        common, either = np.zeros((2, MOST_STEPS + 1))
        for day, (burnt, new) in enumerate(self.days):
            if p_h is None:
                steps = np.ceil(cv2.distanceTransform((~burnt).view(np.uint8), cv2.DIST_L2, 5))
            else:
                simulator = Simulator(self.landscape, Wind((0,), (0,), (0,)), MOST_STEPS, 1, p_h)
                steps = np.median(
                    [
                        simulator.run(burnt, np.random.default_rng([day, run]))
                        for run in range(RUNS)
                    ],
                    axis=0,
                )
            steps = steps.clip(0, MOST_STEPS + 1).astype(int)
            hit, false = (
                np.bincount(steps[part], minlength=MOST_STEPS + 2)[:-1].cumsum()
                for part in (new, ~new & ~burnt)
            )
            common, either = common + hit, either + false + new.sum()
        return common / either


def main(data: Path) -> None:
    fires = [Fire.read(data / "fire" / name) for name in ("buck-2017", "pier-2017")]
    tables = [
        (fire.name, np.array([fire.scores(p_h) for p_h in P_H]), fire.scores(None))
        for fire in fires
    ]
    print(
        "| Fitted on | Scored on | `--p-h` | `--step-hours` | Simulator | Even growth "
        "|\n|---|---|---|---|---|---|"
    )
    for (fitted, simulated, even), (scored, held_out, held_out_even) in itertools.permutations(
        tables
    ):
        row, steps = np.unravel_index(simulated.argmax(), simulated.shape)
        print(
            f"| {fitted} | {scored} | {P_H[row]} | {24 / steps:.1f} | {held_out[row, steps]:.3f} | "
            f"{held_out_even[even.argmax()]:.3f} |"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
