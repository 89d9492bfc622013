"""`geodamage.spread`: from a user's arguments to a folder of fire spread scenarios."""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray

from .. import __version__
from ..assessment.record import InputFile, ModelUsed
from ..box import Box
from ..errors import OptionError, require_range
from ..fire import engines, terrain
from ..fire.ensemble import Ensemble, add_up, exposed_town
from ..fire.landscape import Landscape, Wind
from ..fire.simulator import P_H, STEP_HOURS, step_length
from ..formats.folders import check_folder, draft_folder
from ..imagery import Rasters
from ..layers import (
    Layer,
    LayerOptions,
    in_crs,
    lacks_geometry,
    layer_name,
    read_layer,
    require_overlap,
    usable,
    without_collisions,
)
from ..layers.wind import read_wind
from ..networks import Model, load_model
from ..pages.scenario import FILES, FORMAT, as_array, describe, write_scenario
from ..workers import worker_count

__all__ = ["spread"]

_MOST_VALUES = 400_000_000
_SEQUENCE_FILES = ("sequences.npz", "ensembles.npz")


def spread(
    *,
    elevation: Rasters | None = None,
    fuel: Rasters | None = None,
    canopy: Rasters | None = None,
    canopy_density: Rasters | None = None,
    ignition: Layer | tuple[float, float] | None = None,
    wind_speed: float | None = None,
    wind_from: float | None = None,
    wind: str | os.PathLike[str] | None = None,
    hours: float,
    interval: float | None = None,
    buildings: Layer | None = None,
    reach: float = 100.0,
    runs: int = 100,
    seed: int = 0,
    cell_size: float | None = None,
    step_hours: float = STEP_HOURS,
    p_h: float = P_H,
    model: str | os.PathLike[str] | Model | None = None,
    sampler_steps: int = 10,
    sequences: int | None = None,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    workers: int | None = None,
    raster_crs: Any = None,
    crs: Any = None,
    layer: str | None = None,
    encoding: str | None = None,
) -> xarray.DataArray | Path:
    """Run an ensemble of fires, write the scenario, and return its (time, y, x) burn probability.

    Arguments mean what the options of `geodamage spread` do. With `sequences`, training data for
    the diffusion engine is written instead, and its path is returned.

        burn = geodamage.spread(fuel="data/fuel.tif", ignition=(-122.525, 38.855), hours=6)
        burn.sel(time=3).plot()
    """
    limits = {
        "--hours": (hours, 0.01, 2400),
        "--interval": (interval, 0.01, 2400),
        "--reach": (reach, 0, 2000),
        "--runs": (runs, 1, 10_000),
        "--seed": (seed, 0, 2**32),
        "--cell-size": (cell_size, 1, 10_000),
        "--step-hours": (step_hours, 0.001, 100),
        "--p-h": (p_h, 0.01, 1),
        "--sampler-steps": (sampler_steps, 1, 500),
        "--sequences": (sequences, 2, 100_000),
    }
    for flag, limit in limits.items():
        require_range(flag, *limit)
    if (ignition is None) == (sequences is None):
        raise OptionError(
            "Give either --ignition, for a scenario, or --sequences, for training data."
        )
    twin, threads = None if model is None else load_model(model), worker_count(workers)
    times = _times(hours, interval, twin)
    breeze = _wind(wind_speed, wind_from, wind, encoding)
    scenes = terrain.open_rasters(
        {"fuel": fuel, "canopy": canopy, "canopy_density": canopy_density, "elevation": elevation},
        raster_crs,
    )
    grid, options = terrain.common_grid(scenes, cell_size), LayerOptions(crs, layer, encoding)
    folder, names = Path(output or "spread-scenario"), _SEQUENCE_FILES if sequences else FILES
    inputs = [source.path for scene in scenes.values() for source in scene.sources]
    check_folder(
        folder, names, overwrite, [*inputs, *(layer_name(given) for given in (ignition, buildings))]
    )
    frame = None if buildings is None else read_layer(buildings, options)
    if frame is not None:
        require_overlap(frame, layer_name(buildings), grid, grid.reaches, "landscape")
    if ignition is not None:
        shapes = terrain.read_ignition(ignition, grid, options)
        if grid.width * grid.height > terrain.MAX_CELLS and twin is None:
            farthest = math.ceil(hours / step_length(step_hours, grid.gsd) + reach / grid.gsd) + 2
            grid = grid.window(
                Box.around(*shapely.total_bounds(grid.to_pixels(shapes, None)))
                .grown(farthest)
                .clipped(grid.box)
            )
    landscape = terrain.read_landscape(scenes, grid)
    if len(times) * landscape.known.size > _MOST_VALUES:
        raise OptionError(
            f"{len(times):,} bands of this landscape would not fit in memory; "
            "give a longer --interval."
        )
    conditions = engines.Conditions(landscape, breeze, times, step_hours, p_h, seed)
    with draft_folder(folder, names, overwrite) as draft:
        if sequences:
            engines.save_sequences(conditions, sequences, draft.files, threads)
            return folder / "sequences.npz"
        start = terrain.ignition_mask(shapes, landscape)
        fires = (
            engines.learned(conditions, twin, start, runs, sampler_steps, device)
            if twin
            else engines.simulated(conditions, start, runs, threads)
        )
        geometry = (
            np.zeros(0, object) if frame is None else in_crs(frame, layer_name(buildings), grid.crs)
        )
        cells = terrain.cells_under(grid.to_pixels(usable(geometry), None), grid)
        ensemble = add_up(
            fires.arrivals,
            fires.step_hours,
            times,
            landscape.known,
            cells,
            len(geometry),
            max(reach / grid.gsd, 1.5),
        )
        table = (
            None if frame is None else _building_table(frame, geometry, cells, landscape, ensemble)
        )
        record: dict[str, Any] = {
            "format": FORMAT,
            "geodamage": __version__,
            "engine": asdict(ModelUsed.of(twin)) if twin else "simulator",
            "inputs": {
                name: [asdict(InputFile.of(source)) for source in scene.sources]
                for name, scene in scenes.items()
            },
            "parameters": {
                **conditions.about(times[0]),
                "hours": times.tolist(),
                "runs": runs,
                "seed": seed,
                "reach_m": reach,
                "cell_size_m": grid.gsd,
            },
            "summary": describe(ensemble, grid, table, fires.step_hours, runs),
        }
        (draft.files / "scenario.json").write_text(json.dumps(record, indent=1))
        write_scenario(draft.files, ensemble, landscape, shapes, table, record["summary"])
    return as_array(ensemble, grid).assign_attrs(
        folder=str(folder), summary="\n".join(record["summary"])
    )


def _times(hours: float, interval: float | None, model: Model | None) -> np.ndarray:
    if model:
        own = engines.interval_of(model)
        if interval not in (None, own) or not math.isclose(hours / own, round(hours / own)):
            raise OptionError(
                f"{model.path.name} takes steps of {own:g} hours; "
                "give --hours as a multiple, and no other --interval."
            )
        interval = own
    interval = interval or math.ceil(hours / 24)
    count = math.ceil(hours / interval - 1e-6)
    require_range("The number of bands (--hours over --interval)", count, 1, 240)
    return np.minimum(np.arange(1, count + 1) * float(interval), hours).round(6)


def _wind(
    speed: float | None,
    source: float | None,
    table: str | os.PathLike[str] | None,
    encoding: str | None,
) -> Wind:
    if table is not None:
        if speed is not None or source is not None:
            raise OptionError(
                "--wind replaces --wind-speed and --wind-from; give one or the other."
            )
        return Wind(*(tuple(row) for row in read_wind(Path(table), encoding).tolist()))
    require_range("--wind-speed", speed, 0, 75)
    require_range("--wind-from", source, 0, 360)
    if speed != 0 and (speed is None) != (source is None):
        raise OptionError(
            "A wind needs both --wind-speed and --wind-from, the direction that it blows from."
        )
    return Wind((0.0,), (float(speed or 0),), (float(source or 0),))


def _building_table(
    frame: gpd.GeoDataFrame,
    geometry: np.ndarray,
    cells: tuple[np.ndarray, np.ndarray],
    landscape: Landscape,
    ensemble: Ensemble,
) -> gpd.GeoDataFrame:
    def on(mask: np.ndarray) -> np.ndarray:
        return np.bincount(cells[0], mask.take(cells[1]), len(frame)) > 0

    chance = ensemble.reached[-1]
    town = cv2.dilate(
        exposed_town(landscape.urban, ensemble.probability[-1] > 0).view(np.uint8),
        np.ones((3, 3), np.uint8),
    )
    reasons = {
        "no-geometry": lacks_geometry(frame),
        "modelled": chance > 0,
        "outside": ~on(landscape.known),
        "urban": on(town),
    }
    status = np.select(list(reasons.values()), list(reasons), "modelled")
    half = ensemble.reached >= np.maximum(chance / 2, 1e-9)
    columns = {
        "building_id": np.arange(1, len(frame) + 1),
        "status": status,
        "p_reached": np.where(status == "modelled", chance, np.nan),
        "reached_by_hour": np.where(chance > 0, ensemble.hours[half.argmax(axis=0)], np.nan),
    }
    table = pd.concat([pd.DataFrame(columns), without_collisions(frame, columns)], axis=1)
    return gpd.GeoDataFrame(table, geometry=gpd.GeoSeries(geometry, crs=landscape.grid.crs))
