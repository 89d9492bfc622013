"""`geodamage.spread`: from a user's arguments to a folder of fire spread scenarios."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import xarray

from ..box import Box
from ..errors import OptionError, OutputError, require_range
from ..fire import sequences as training_fires
from ..fire.automaton import Conditions
from ..fire.cover import Cover
from ..fire.ensemble import add_up
from ..fire.exposure import Buildings
from ..fire.ignition import ignition_mask, read_ignition
from ..fire.landscape import Wind
from ..fire.record import write_record
from ..fire.scenario import Scenario
from ..fire.settings import Automaton, Physics, engine_settings
from ..fire.terrain import MAX_CELLS, Terrain
from ..formats.folders import check_folder, draft_folder
from ..grid import Grid
from ..imagery import Rasters
from ..layers import Layer, LayerOptions, layer_name, usable
from ..layers.wind import read_wind
from ..networks import Model, load_model
from ..pages.scenario import FILES, as_array, write_scenario
from ..progress import track
from ..workers import worker_count

__all__ = ["spread"]

_MOST_VALUES = 400_000_000
_LEAST_REACH_CELLS = 1.5


def spread(
    *,
    elevation: Rasters | None = None,
    fuel: Rasters | None = None,
    canopy: Rasters | None = None,
    canopy_density: Rasters | None = None,
    canopy_height: Rasters | float | None = None,
    canopy_base_height: Rasters | float | None = None,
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
    engine: str | None = None,
    dead_moisture: float | Sequence[float] | None = None,
    live_moisture: float | Sequence[float] | None = None,
    variation: float | None = None,
    crown_fire: bool = True,
    spotting: bool = True,
    step_hours: float | None = None,
    p_h: float | None = None,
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
    """Run a wildfire many times, and write where and when it burns. This is no forecast.

    Args:
        elevation: A raster of heights in metres. Without it the ground is flat.
        fuel: LANDFIRE's FBFM40 fuel models. A download of several bands also supplies the
            elevation and every canopy layer that is not given.
        canopy: A raster of canopy cover in percent.
        canopy_density: A raster of canopy bulk density, in kg/m3 or LANDFIRE's kg/m3 x 100.
        canopy_height: The trees' height: a number of metres, or a raster in metres or LANDFIRE's
            metres x 10. The default is 20 m.
        canopy_base_height: The height at which crowns start, given likewise. The default is 2 m.
        ignition: A longitude and latitude, or a layer of points or perimeters.
        wind_speed: The sustained wind in m/s, 10 m above the vegetation. The default is calm.
        wind_from: Where the wind blows from, in degrees clockwise from true north.
        wind: A table of `hour`, `speed` and `from`, for a wind that changes.
        hours: How long the fire runs.
        interval: The hours between the result's times. The default is 1 for each day of fire.
        buildings: A layer or an assessment, whose buildings get a probability of being reached.
        reach: How near fire must come to reach a building, in metres.
        runs: How many fires the probabilities are counted from.
        seed: The same seed gives the same result.
        cell_size: The side of a cell in metres. The default is the fuel raster's.
        engine: `physical` or `automaton`. The default is `physical`, unless `step_hours`, `p_h`,
            `model` or `sequences` is given.
        dead_moisture: The percent of water in 1-hour dead fuel, or in 1-, 10- and 100-hour fuel.
            The default is 6, 7 and 8.
        live_moisture: The percent of water in live herbs, or in herbs and shrubs. The default is
            60 and 90.
        variation: How much wind and moisture differ between runs: 0 for not at all, and by
            default 1.
        crown_fire: Whether fire may climb into the trees' crowns.
        spotting: Whether embers may start new fires downwind.
        step_hours: The hours in which the automaton's front crosses 30 m. The default is 0.1.
        p_h: The automaton's chance of spread on flat ground in calm air. The default is 0.58.
        model: A diffusion model that was trained on this landscape, to run in place of an engine.
        sampler_steps: That model's number of denoising steps.
        sequences: Write this many of the automaton's fires as training data, and no scenario.
        output: The folder to write. The default is `spread-scenario`.
        overwrite: Whether to replace earlier output.
        device: Where a diffusion model runs: `auto`, `cpu`, `mps` or `cuda`.
        workers: The number of threads. The default is one for each core.
        raster_crs: The CRS of rasters that have none.
        crs: The CRS of a layer that has none.
        layer: The layer or sheet to read from a file that has several.
        encoding: The encoding of a table that is not UTF-8.

    Returns:
        The share of runs in which each cell had burnt, with dimensions (time, y, x) and time in
        hours. Its `attrs` hold the `folder` and a `summary`. With `sequences`, the path of the
        training data.

    Raises:
        OptionError: An option is out of range, or does not go with another.
        ImageryError: A raster cannot be read, or does not hold what its parameter says.
        LayerError: The ignition, buildings or wind cannot be read, or the ignition cannot burn.
        ModelError: The model is no diffusion model of this landscape and wind.
        OutputError: The output exists already, or cannot be written.

    Example:
        >>> burn = geodamage.spread(
        ...     fuel="data/fuel.tif", ignition=(-122.52, 38.862), wind_speed=6, wind_from=45,
        ...     hours=3, runs=10,
        ... )
        >>> burn.time.values.tolist(), burn.max().item()
        ([1.0, 2.0, 3.0], 1.0)
    """
    require_range("--hours", hours, 0.01, 2400)
    require_range("--interval", interval, 0.01, 2400)
    require_range("--reach", reach, 0, 2000)
    require_range("--runs", runs, 1, 10_000)
    require_range("--seed", seed, 0, 2**32)
    require_range("--cell-size", cell_size, 1, 10_000)
    require_range("--sampler-steps", sampler_steps, 1, 500)
    require_range("--sequences", sequences, 2, 100_000)
    if (ignition is None) == (sequences is None):
        raise OptionError(
            "Give either --ignition, for a scenario, or --sequences, for training data."
        )
    settings = engine_settings(
        engine,
        dead_moisture=dead_moisture,
        live_moisture=live_moisture,
        variation=variation,
        crown_fire=crown_fire,
        spotting=spotting,
        step_hours=step_hours,
        p_h=p_h,
        model=model,
        sequences=sequences,
    )
    diffusion = None if model is None else load_model(model)
    threads = worker_count(workers)
    times = _times(hours, interval, diffusion)
    winds = _wind(wind_speed, wind_from, wind, encoding)
    rasters = {
        "fuel": fuel,
        "canopy": canopy,
        "canopy_density": canopy_density,
        "elevation": elevation,
        "canopy_height": canopy_height,
        "canopy_base_height": canopy_base_height,
    }
    terrain = Terrain.open(rasters, raster_crs)
    grid = terrain.grid(cell_size)
    folder = Path(output or "spread-scenario")
    names = training_fires.FILES if sequences else FILES
    _check_output(folder, names, overwrite, terrain, [ignition, buildings])

    if sequences and isinstance(settings, Automaton):
        conditions = Conditions(terrain.read(grid), winds, times, settings, seed)
        with draft_folder(folder, names, overwrite) as draft:
            training_fires.save_sequences(conditions, sequences, draft.files, threads)
        return folder / "sequences.npz"

    options = LayerOptions(crs, layer, encoding)
    homes = None if buildings is None else Buildings.read(buildings, grid, options)
    shapes = read_ignition(ignition, grid, options)
    if grid.width * grid.height > MAX_CELLS and diffusion is None:
        grid = _around(shapes, grid, settings.fastest(max(winds.speeds)) * hours + reach)
    if len(times) * min(grid.width * grid.height, MAX_CELLS) > _MOST_VALUES:
        raise OptionError(
            f"{len(times):,} bands of this landscape would not fit in memory; "
            "give a longer --interval."
        )
    landscape = terrain.read(grid)
    start = ignition_mask(shapes, landscape)

    with draft_folder(folder, names, overwrite) as draft:
        if isinstance(settings, Physics):
            from ..fire.physical import Engine  # Numba is slow to import.

            name = "physical"
            fires = Engine(landscape, settings).ensemble(start, hours, winds, runs, seed, threads)
        elif diffusion is None:
            name = "automaton"
            conditions = Conditions(landscape, winds, times, settings, seed)
            fires = conditions.ensemble(start, runs, threads)
        else:
            from ..fire import learned

            name = "diffusion"
            conditions = Conditions(landscape, winds, times, settings, seed)
            fires = learned.ensemble(conditions, diffusion, start, runs, sampler_steps, device)
        under = Cover.of(usable(homes.geometry) if homes else np.zeros(0, object), grid)
        reach_cells = max(reach / grid.gsd, _LEAST_REACH_CELLS)
        ensemble = add_up(track(fires, "runs", runs), times, landscape.known, under, reach_cells)
        scenario = Scenario(
            engine=name,
            settings=settings,
            landscape=landscape,
            layers=terrain.names,
            wind=winds,
            ignition=shapes,
            reach_m=reach_cells * grid.gsd,
            ensemble=ensemble,
            buildings=homes.table(under, landscape, ensemble) if homes else None,
        )
        write_record(draft.files / "scenario.json", scenario, terrain, diffusion, seed)
        write_scenario(draft.files, scenario)
    summary = "\n".join(scenario.summary())
    return as_array(ensemble, grid).assign_attrs(folder=str(folder), summary=summary)


def _times(hours: float, interval: float | None, model: Model | None) -> np.ndarray:
    """Return the hours of the output's bands."""
    if model:
        from ..fire.learned import interval_of

        own = interval_of(model)
        if interval not in (None, own) or not math.isclose(hours / own, round(hours / own)):
            raise OptionError(
                f"{model.path.name} takes steps of {own:g} hours; "
                "give --hours as a multiple of that, and no other --interval."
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


def _check_output(
    folder: Path, names: Sequence[str], overwrite: bool, terrain: Terrain, layers: list[Layer]
) -> None:
    if (folder / "run.json").exists():
        raise OutputError(
            f"{folder} holds an assessment, whose buildings and map a scenario would replace; "
            "choose another -o."
        )
    sources = [source for layer in terrain.layers.values() for source in layer.scene.sources]
    rasters = [file for source in sources for file in source.files]
    check_folder(folder, names, overwrite, [*rasters, *map(layer_name, layers)])


def _around(ignition: np.ndarray, grid: Grid, metres: float) -> Grid:
    """Return the part of a very large grid within some metres of the ignition, or all that fits."""
    box = Box.around(*shapely.total_bounds(grid.to_pixels(ignition, None)))
    room = max((math.isqrt(MAX_CELLS) - max(box.shape)) // 2, 0)
    margin = min(math.ceil(metres / grid.gsd) + 2, room)
    return grid.window(box.grown(margin).clipped(grid.box))
