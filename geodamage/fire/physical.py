"""The physical engine: fires whose speed comes from fuel, moisture, wind and slope."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..workers import in_threads
from . import front
from .ensemble import Run
from .fuel_models import GRASS_CODES, MODELS
from .landscape import Canopy, Landscape, Wind
from .rays import LONGEST, rays_on
from .rothermel import FOOT, Moisture, surface_fires
from .settings import Physics

__all__ = ["Engine", "ground_of"]

# One standard deviation of what differs between runs, at a variation of 1.
_SPEED_SHARE = 0.15
_DIRECTION_DEGREES = 10.0
_DEAD_MOISTURE_SHARE = 0.15
_LIVE_MOISTURE_SHARE = 0.10

_INSIDE = np.s_[LONGEST:-LONGEST, LONGEST:-LONGEST]
_WIND_AT_10_M_OVER_20_FT = 1.15
_LEAST_CROWNING_COVER_PERCENT = 40
_FOLIAR_MOISTURE_PERCENT = 100
_FOLIAGE_KJ_KG = 18_000
_EMBERS_A_HECTARE = 10
_AIR_CELSIUS = 30
_THREADS_BYTES = 1_000_000_000
_THREAD_BYTES_A_CELL = 70


def _rise(heights: np.ndarray, axis: int) -> np.ndarray:
    """Return the rise from cell to cell along an axis. Beside nodata, one neighbour serves."""
    steps = np.diff(heights, axis=axis, prepend=np.float32("nan"), append=np.float32("nan"))
    before = np.delete(steps, -1, axis)
    after = np.delete(steps, 0, axis)
    # Where one side is NaN, both fmin and fmax give the other.
    return np.nan_to_num((np.fmin(before, after) + np.fmax(before, after)) / 2)


def _wind_profile(height_ft: np.ndarray) -> np.ndarray:
    """Return how the wind grows in the 20 ft above vegetation, by Andrews (2012, RMRS-GTR-266)."""
    return np.log((20 + 0.36 * height_ft) / (0.13 * height_ft)) * _WIND_AT_10_M_OVER_20_FT


def _open_ground() -> np.ndarray:
    """Return a `front.GROUND` record for each fuel code, as it is on the flat with no trees."""
    ground = np.zeros(MODELS["code"].max() + 1, front.GROUND)
    ground["fuel"] = -1
    ground["fuel"][MODELS["code"]] = np.arange(len(MODELS))
    ground["wind_share"][MODELS["code"]] = 1.83 / _wind_profile(MODELS["depth_ft"])
    ground["throws_embers"] = True
    ground["throws_embers"][GRASS_CODES] = False
    ground["crowning_intensity"] = np.inf
    return ground


def _add_shelter(ground: np.ndarray, canopy: Canopy) -> None:
    filled = canopy.cover / 300  # Crowns are cones, which fill a third of the space they cover.
    height_ft = canopy.height / FOOT
    sheltered = (filled >= 0.05) & (height_ft >= 6)
    height_ft = height_ft[sheltered]
    crowns = np.sqrt(filled[sheltered] * height_ft)
    ground["wind_share"][sheltered] = 0.555 / (crowns * _wind_profile(height_ft))


def _add_crowns(ground: np.ndarray, canopy: Canopy) -> None:
    # Van Wagner (1977): the intensity that ignites foliage at the height of the canopy's base.
    ignition_kj_kg = 460 + 26 * _FOLIAR_MOISTURE_PERCENT
    needed = (0.01 * canopy.base_height.clip(0.1) * ignition_kj_kg) ** 1.5
    can_crown = (canopy.cover > _LEAST_CROWNING_COVER_PERCENT) & (canopy.density > 0)
    ground["crowning_intensity"] = np.where(can_crown, needed, np.inf)
    ground["canopy_density"] = canopy.density
    depth = (canopy.height - canopy.base_height).clip(0)
    ground["canopy_heat"] = canopy.density * depth * _FOLIAGE_KJ_KG


def ground_of(landscape: Landscape, crown_fire: bool) -> np.ndarray:
    """Return a `front.GROUND` record for each cell, within a border that does not burn.

    The border is as wide as the longest ray, which spares every ray a check of bounds.
    """
    bordered = _open_ground().take(np.pad(landscape.fuel_models(), LONGEST))
    ground = bordered[_INSIDE]
    if landscape.elevation is not None:
        heights = np.where(landscape.known, landscape.elevation, np.float32("nan"))
        by_step = np.stack([_rise(heights, 0), _rise(heights, 1)], axis=-1)
        by_metre = by_step @ np.linalg.inv(landscape.axes).astype(np.float32)
        ground["rise_east"] = by_metre[..., 0]
        ground["rise_north"] = by_metre[..., 1]
    if landscape.canopy is not None:
        _add_shelter(ground, landscape.canopy)
        if crown_fire:
            _add_crowns(ground, landscape.canopy)
    return bordered


def _chance_of_ignition(moisture: float) -> float:
    """Return the chance that an ember lights fine fuel of this moisture, by Schroeder (1969)."""
    celsius = _AIR_CELSIUS
    calories = 144.51 - 0.266 * celsius - 0.00058 * celsius**2 - celsius * moisture
    calories += 18.54 * (1 - math.exp(-15.1 * moisture)) + 640 * moisture
    return float(min(0.000048 * (max(400 - calories, 0) / 10) ** 4.3 / 50, 1))


class Engine:
    """Runs fires on one landscape."""

    def __init__(self, landscape: Landscape, physics: Physics) -> None:
        self._physics = physics
        self._ground = ground_of(landscape, physics.crown_fire)
        self._unburnt = np.where(self._ground["fuel"] < 0, -1, np.inf)
        self._rays = rays_on(landscape.axes, self._ground.shape[1])
        self._to_steps = np.linalg.inv(landscape.axes)
        self._hectares = landscape.grid.gsd**2 / 1e4

    def burn(
        self,
        ignition: np.ndarray,
        hours: float,
        wind: Wind,
        moisture: Moisture,
        rng: np.random.Generator,
    ) -> Run:
        """Run one fire from a mask of cells. Only its embers are random."""
        arrival = self._unburnt.copy()
        arrival[_INSIDE][ignition & (arrival[_INSIDE] > 0)] = 0
        starts = np.array([hour for hour in wind.hours if hour < hours])
        speeds, sources = wind.at(starts)
        towards = np.radians(sources + 180)
        winds = 60 * np.column_stack(
            [np.append(starts[1:], hours), speeds * np.sin(towards), speeds * np.cos(towards)]
        )
        fine_moisture = moisture.dead[0] / 100
        embers = 0.0
        if self._physics.spotting:
            embers = _EMBERS_A_HECTARE * self._hectares * _chance_of_ignition(fine_moisture)
        is_burning = front.burn(
            arrival.ravel(),
            arrival.shape[1],
            self._ground.ravel(),
            np.zeros(arrival.size, front.ELLIPSE),
            surface_fires(moisture),
            self._rays,
            winds,
            fine_moisture,
            front.Embers(embers, self._to_steps, rng),
        )
        reached = (arrival[_INSIDE] / 60).astype(np.float32)
        reached[(reached < 0) | (reached > np.float32(hours))] = np.inf
        return Run(reached, went_out=not is_burning)

    def ensemble(
        self, ignition: np.ndarray, hours: float, wind: Wind, runs: int, seed: int, workers: int
    ) -> Iterator[Run]:
        """Yield runs. The first has the weather as given, and each other its own version of it."""

        def run(number: int) -> Run:
            rng = np.random.default_rng([seed, number])
            variation = self._physics.variation if number > 0 else 0
            speed, direction, dead, live = variation * rng.standard_normal(4)
            own_wind = wind.changed(math.exp(_SPEED_SHARE * speed), _DIRECTION_DEGREES * direction)
            own_moisture = self._physics.moisture.scaled(
                math.exp(_DEAD_MOISTURE_SHARE * dead), math.exp(_LIVE_MOISTURE_SHARE * live)
            )
            return self.burn(ignition, hours, own_wind, own_moisture, rng)

        fitting = max(_THREADS_BYTES // (_THREAD_BYTES_A_CELL * self._ground.size), 1)
        return in_threads(run, range(runs), min(workers, fitting))
