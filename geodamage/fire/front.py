"""One fire, advanced by minimum travel time (Finney 2002), in metres and minutes.

In each cell, wind and slope give fire the shape of an ellipse that grows from its rear focus.
Cells ignite in order of time, as in Dijkstra's search. Each sends out rays, which cross the cells
on their way at those cells' own speeds, and carry on from where they are when the wind changes.

Numba compiles this loop, as no graph routine allows for changing wind or for embers. All compiled
code is in this one file because Numba's cache notices a change only in the file of the caller.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numba
import numpy as np

__all__ = ["ELLIPSE", "GROUND", "Air", "Embers", "burn", "minutes_across", "shape_ellipse"]

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")

_DETOUR_ALLOWED = 0.03
"""A cell sends out enough rays that no direction is slower than its ellipse by more than this."""
_MOST_LENGTH_TO_WIDTH = 8.0
_EMBER_INTENSITY_KW_M = 1730.0
_MOST_EMBER_INTENSITY_KW_M = 50_000.0
_FARTHEST_EMBER_M = 2000.0
_EMBER_SCATTER_RADIANS = math.radians(10)
_SPOT_FIRE_DELAY_MINUTES = 15.0
_NO_RAY = -1

GROUND = np.dtype(
    [
        ("fuel", np.int16),  # A row of the fuel models, or -1 where nothing burns.
        ("throws_embers", np.bool_),
        ("rise_east", np.float32),  # Metres up for each metre east.
        ("rise_north", np.float32),
        ("wind_share", np.float32),  # The midflame wind over the wind at 10 m.
        ("crowning_intensity", np.float32),  # The kW/m that ignite the canopy, or infinity.
        ("canopy_density", np.float32),  # kg/m3
        ("canopy_heat", np.float32),  # kJ/m2
    ],
    align=True,
)
# Going (east, north) takes pace * its length along the ground - lean . (east, north) minutes.
ELLIPSE = np.dtype(
    [
        ("period", np.int32),  # The period of wind that it was worked out for, counted from 1.
        ("rise_east", np.float32),
        ("rise_north", np.float32),
        ("pace", np.float32),
        ("lean_east", np.float32),
        ("lean_north", np.float32),
        ("crowning_pace", np.float32),  # A surface fire of fewer minutes a metre also crowns.
        ("crown_pace", np.float32),
        ("crown_lean_east", np.float32),
        ("crown_lean_north", np.float32),
    ]
)


class Air(NamedTuple):
    """One period: its last minute, the wind at 10 m in m/min, and the fine fuel's moisture."""

    period: int
    end: float
    east: float
    north: float
    moisture: float


class Embers(NamedTuple):
    per_cell: float
    """How many embers that can start a fire leave a fiercely burning cell, on average."""
    to_steps: np.ndarray
    """Turns metres east and north into rows and columns."""
    rng: np.random.Generator


@_compiled
def _along_ground(cell: Any, east: float, north: float) -> float:
    """Return the length on the slope of a vector that is given on the map."""
    rise = cell.rise_east * east + cell.rise_north * north
    return math.sqrt(east * east + north * north + rise * rise)


@_compiled
def _pace_and_lean(
    cell: Any, head_rate: float, length_to_width: float, east: float, north: float
) -> tuple[float, float, float]:
    """Describe an ellipse that lies on the slope and heads along (east, north)."""
    eccentricity = math.sqrt(max(1 - 1 / length_to_width**2, 0.0))
    pace = 1 / (head_rate * (1 - eccentricity))
    length = _along_ground(cell, east, north)
    if length == 0:
        return pace, 0.0, 0.0
    lean = pace * eccentricity / length
    rise = cell.rise_east * east + cell.rise_north * north
    return pace, lean * (east + rise * cell.rise_east), lean * (north + rise * cell.rise_north)


@_compiled
def _crown_rate(wind_km_h: float, density: float, moisture: float) -> float:
    """Return the m/min of a crown fire, by Cruz, Alexander and Wakimoto (2005)."""
    active = 11.02 * wind_km_h**0.9 * density**0.19 * math.exp(-17 * moisture)
    # Van Wagner (1977): flames pass from crown to crown only above 3 kg/m2 a minute.
    sustained = active * density / 3
    return active if sustained > 1 else active * math.exp(-sustained)


@_compiled
def shape_ellipse(ellipse: Any, cell: Any, fire: Any, air: Air) -> None:
    """Fill in a cell's `ellipse`, given the surface `fire` of its fuel model."""
    ellipse.period = air.period
    ellipse.rise_east = cell.rise_east
    ellipse.rise_north = cell.rise_north
    ellipse.crowning_pace = 0
    if cell.fuel < 0 or fire.rate == 0:
        ellipse.pace = math.inf
        return

    # Wind and slope each add to the rate, as vectors that lie on the slope (Finney 1998).
    wind = _along_ground(cell, air.east, air.north)
    slope = math.sqrt(cell.rise_east**2 + cell.rise_north**2)
    by_wind = 0.0
    if wind > 0:
        by_wind = fire.wind_scale * (wind * cell.wind_share) ** fire.wind_power / wind
    by_slope = fire.slope_scale * slope / math.sqrt(1 + slope**2)
    east = by_wind * air.east + by_slope * cell.rise_east
    north = by_wind * air.north + by_slope * cell.rise_north
    gain = _along_ground(cell, east, north)
    effective_wind = (gain / fire.wind_scale) ** (1 / fire.wind_power)
    if effective_wind > fire.wind_limit:
        effective_wind = fire.wind_limit
        gain = fire.wind_scale * effective_wind**fire.wind_power
    # Anderson (1983), as Finney shifted it to give a circle in calm air.
    m_s = effective_wind / 60
    narrowness = 0.936 * math.exp(0.2566 * m_s) + 0.461 * math.exp(-0.1548 * m_s) - 0.397
    narrowness = min(narrowness, _MOST_LENGTH_TO_WIDTH)
    head_rate = fire.rate * (1 + gain)
    ellipse.pace, ellipse.lean_east, ellipse.lean_north = _pace_and_lean(
        cell, head_rate, narrowness, east, north
    )

    crowning_rate = 60 * cell.crowning_intensity / fire.heat
    if wind > 0 and head_rate >= crowning_rate:
        # Intensity follows the rate at right angles to the front. On an ellipse of half-axes a and
        # b, that is b sqrt(r / (2a - r)) where the rate away from the focus is r.
        half_length = narrowness**2 / ellipse.pace
        half_width = half_length / narrowness
        ellipse.crowning_pace = (1 + (half_width / crowning_rate) ** 2) / (2 * half_length)
        km_h = wind * 0.06
        # Rothermel (1991): 1 + 0.125 for each mph of the wind at 20 ft.
        narrowness = 1 + 0.125 * km_h / 1.609344 / 1.15
        head_rate = _crown_rate(km_h, cell.canopy_density, air.moisture)
        ellipse.crown_pace, ellipse.crown_lean_east, ellipse.crown_lean_north = _pace_and_lean(
            cell, head_rate, narrowness, air.east, air.north
        )


@_compiled
def _crossing(ellipse: Any, east: float, north: float) -> tuple[float, float, bool]:
    """Return the minutes to go (east, north), the same without the lean, and if fire crowns."""
    length = _along_ground(ellipse, east, north)
    on_length = ellipse.pace * length
    minutes = on_length - ellipse.lean_east * east - ellipse.lean_north * north
    if minutes > ellipse.crowning_pace * length:
        return minutes, on_length, False
    in_crowns = ellipse.crown_pace * length
    crown_minutes = in_crowns - ellipse.crown_lean_east * east - ellipse.crown_lean_north * north
    if crown_minutes < minutes:
        return crown_minutes, in_crowns, True
    return minutes, on_length, True


@_compiled
def minutes_across(ellipse: Any, east: float, north: float) -> float:
    """Return how long fire takes to go so many metres east and north in one cell's conditions."""
    return _crossing(ellipse, east, north)[0]


@_compiled
def _is_needed(ray: Any, ellipse: Any) -> bool:
    """Tell whether fire would lose too much time by zigzagging along coarser rays instead."""
    if ray.detour == 0:
        return True
    minutes, on_length, _ = _crossing(ellipse, ray.gap_east, ray.gap_north)
    return bool(ray.detour * on_length > _DETOUR_ALLOWED * minutes)


@_compiled
def _may_gain(ray: Any, ellipse: Any, to_beat: float) -> bool:
    """Tell whether a ray is worth following to a cell that fire is due at in `to_beat` minutes.

    A long ray is judged by the cell that it leaves. Faster cells on its way send rays of their own.
    """
    if to_beat <= 0:
        return False
    return bool(ray.detour == 0 or minutes_across(ellipse, ray.east, ray.north) < 0.9999 * to_beat)


@_compiled
def _intensity(ellipse: Any, cell: Any, fire: Any, ray: Any) -> float:
    """Return Byram's intensity, in kW/m, of a fire that comes to a cell along a ray."""
    minutes, _, crowns = _crossing(ellipse, ray.east, ray.north)
    heat = fire.heat + cell.canopy_heat if crowns else fire.heat
    return float(heat * _along_ground(cell, ray.east, ray.north) / (60 * minutes))


@_compiled
def _flight(intensity: float, air: Air, embers: Embers) -> tuple[int, int, float]:
    """Return the rows, the columns and the minutes that an ember flies.

    Its distance is lognormal, as Sardoy and others (2008) found for wind-driven plumes. One that
    would go too far burns out, and so never lands.
    """
    wind = math.hypot(air.east, air.north)
    mw_m = min(intensity, _MOST_EMBER_INTENSITY_KW_M) / 1000
    m_s = wind / 60
    centre = 1.32 * mw_m**0.26 * m_s**0.11 - 0.02
    spread = 4.95 * mw_m**-0.01 * m_s**-0.02 - 3.48
    metres = math.exp(centre + spread * embers.rng.standard_normal())
    bearing = math.atan2(air.east, air.north)
    bearing += _EMBER_SCATTER_RADIANS * embers.rng.standard_normal()
    east = metres * math.sin(bearing)
    north = metres * math.cos(bearing)
    rows = embers.to_steps[0, 0] * east + embers.to_steps[0, 1] * north
    cols = embers.to_steps[1, 0] * east + embers.to_steps[1, 1] * north
    minutes = metres / wind if metres <= _FARTHEST_EMBER_M else math.inf
    return round(rows), round(cols), minutes


@_compiled
def _move_up(queue: np.ndarray, slots: np.ndarray, times: np.ndarray, cell: int, slot: int) -> None:
    """Put a cell in its place in the heap, which is at or above `slot`."""
    while slot > 1 and times[queue[slot // 2]] > times[cell]:
        queue[slot] = queue[slot // 2]
        slots[queue[slot]] = slot
        slot //= 2
    queue[slot] = cell
    slots[cell] = slot


@_compiled
def _pop(queue: np.ndarray, slots: np.ndarray, times: np.ndarray, size: int) -> int:
    """Take the earliest cell out of a heap of `size` cells."""
    earliest = queue[1]
    slot = 1
    while 2 * slot < size:
        left = 2 * slot
        right = min(left + 1, size - 1)
        child = right if times[queue[right]] < times[queue[left]] else left
        queue[slot] = queue[child]
        slots[queue[slot]] = slot
        slot = child
    _move_up(queue, slots, times, queue[size], slot)
    return int(earliest)


@_compiled
def burn(
    arrival: np.ndarray,
    width: int,
    ground: np.ndarray,
    ellipses: np.ndarray,
    fires: np.ndarray,
    rays: Any,
    winds: np.ndarray,
    moisture: float,
    embers: Embers,
) -> bool:
    """Fill in the minute at which fire reaches each cell, and tell whether it is still burning.

    The grid is flattened, and has a border that does not burn, as wide as the longest ray.
    `arrival` starts as 0 at the ignition, -1 where nothing burns, and infinity elsewhere.
    `ellipses` starts as zeros. Each row of `winds` is a period's last minute, and its wind.
    """
    table, legs = rays
    came_by = np.full(len(arrival), _NO_RAY, np.int16)
    # The cells that fire is due at are a binary heap, from slot 1, in which a cell can move up.
    # `heapq` has to hold a cell once for each way there, and took a third of the time.
    queue = np.empty(len(arrival), np.int32)
    slots = np.zeros(len(arrival), np.int32)
    queued = 0
    # Rays that the end of a period cut short: a source cell, a ray, and the share that is done.
    unfinished = [(0, 0, 0.0) for _ in range(0)]

    def ellipse_of(cell: int, air: Air) -> Any:
        if ellipses[cell].period != air.period:
            shape_ellipse(ellipses[cell], ground[cell], fires[ground[cell].fuel], air)
        return ellipses[cell]

    def ignite(cell: int, time: float, number: int) -> None:
        nonlocal queued
        arrival[cell] = time
        came_by[cell] = number
        if slots[cell] == 0:
            queued += 1
            slots[cell] = queued
        _move_up(queue, slots, arrival, cell, slots[cell])

    def follow(source: int, number: int, done: float, time: float, air: Air) -> None:
        ray = table[number]
        target = source + ray.offset
        limit = min(arrival[target], air.end)
        for index in range(ray.first_leg, ray.end_leg):
            leg = legs[index]
            if leg.end <= done:
                continue
            whole = minutes_across(ellipse_of(source + leg.offset, air), ray.east, ray.north)
            leaving = time + (leg.end - done) * whole
            if leaving >= limit:
                if arrival[target] > air.end and whole < math.inf:
                    unfinished.append((source, number, done + (air.end - time) / whole))
                return
            time = leaving
            done = leg.end
        ignite(target, time, number)

    def send_rays(source: int, now: float, air: Air) -> None:
        ellipse = ellipse_of(source, air)
        number = 0
        while number < len(table):
            ray = table[number]
            if not _is_needed(ray, ellipse):
                number = ray.skip_to
                continue
            # Fire does not slip between two cells of a stream that meet at a corner.
            if _may_gain(ray, ellipse, arrival[source + ray.offset] - now) and (
                arrival[source + ray.left] >= 0 or arrival[source + ray.right] >= 0
            ):
                follow(source, number, 0.0, now, air)
            number += 1

    def throw_embers(source: int, now: float, air: Air) -> None:
        cell = ground[source]
        if not cell.throws_embers or came_by[source] == _NO_RAY:
            return
        intensity = _intensity(ellipses[source], cell, fires[cell.fuel], table[came_by[source]])
        if intensity < _EMBER_INTENSITY_KW_M:
            return
        for _ in range(embers.rng.poisson(embers.per_cell)):
            rows, cols, minutes = _flight(intensity, air, embers)
            target = source + rows * width + cols
            time = now + minutes + _SPOT_FIRE_DELAY_MINUTES
            on_grid = 0 <= source % width + cols < width and 0 <= target < len(arrival)
            if on_grid and time < arrival[target]:
                ignite(target, time, _NO_RAY)

    for cell in np.flatnonzero(arrival == 0):
        ignite(int(cell), 0.0, _NO_RAY)
    start = 0.0
    for period, (end, east, north) in enumerate(winds, 1):
        air = Air(period, end, east, north, moisture)
        resumed = unfinished.copy()
        unfinished.clear()
        for source, number, done in resumed:
            follow(source, number, done, start, air)
        while queued > 0 and arrival[queue[1]] <= end:
            source = _pop(queue, slots, arrival, queued)
            queued -= 1
            send_rays(source, arrival[source], air)
            if embers.per_cell > 0 and (east != 0 or north != 0):
                throw_embers(source, arrival[source], air)
        start = end
    targets = np.array([source + table[number].offset for source, number, _ in unfinished])
    return queued > 0 or bool((arrival[targets] > start).any())
