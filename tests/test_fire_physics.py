"""The physical engine against pyretechnics, against geometry, and against common sense.

The tables in `reference/` come from `benchmarks/fire_peer.py` and `benchmarks/fire_speed.py`.
"""

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from geodamage.fire import front
from geodamage.fire.fuel_models import MODELS
from geodamage.fire.landscape import Landscape, Wind
from geodamage.fire.physical import Engine, ground_of
from geodamage.fire.rothermel import Moisture, surface_fires
from geodamage.fire.settings import Physics
from geodamage.fire.terrain import Terrain
from geodamage.grid import Grid

RATES = pd.read_csv(ROOT / "tests/reference/pyretechnics-rates.csv")
AREAS = pd.read_csv(ROOT / "tests/reference/pyretechnics-areas.csv")
DRY = Moisture()

fuels = st.sampled_from(MODELS["code"].tolist())
bearings = st.integers(0, 359)
forests = st.sampled_from(
    [{}, {"canopy": 60, "canopy_density": 0.1, "canopy_height": 15, "canopy_base_height": 1}]
)


def plane(fuel, side=3, size=30, slope=0, aspect=0, **canopy):
    """Return even fuel on a slope that faces `aspect`, around the origin."""
    east, north = centres(side, size)
    heights = -slope * (east * np.sin(np.radians(aspect)) + north * np.cos(np.radians(aspect)))
    layers = {name: np.full((side, side), value, float) for name, value in canopy.items()}
    grid = Grid(None, Affine(size, 0, 0, 0, -size, 0), side, side, 1.0)
    return Landscape.of(grid, heights, np.full((side, side), fuel), **layers)


def centres(side, size):
    rows, cols = np.indices((side, side)) - side // 2
    return cols * size, -rows * size


def minutes_to(landscape, speed, source, moisture=DRY):
    """Return the function that gives the minutes to a point, by the middle cell's ellipse."""
    ground = ground_of(landscape, crown_fire=True).ravel()
    cell, ellipse = ground[len(ground) // 2], np.zeros(1, front.ELLIPSE)[0]
    wind = -60.0 * speed * np.array([np.sin(np.radians(source)), np.cos(np.radians(source))])
    air = front.Air(1, np.inf, *wind.tolist(), moisture.dead[0] / 100)
    front.shape_ellipse(ellipse, cell, surface_fires(moisture)[cell["fuel"]], air)
    return np.vectorize(lambda east, north: front.minutes_across(ellipse, 1.0 * east, 1.0 * north))


def arrival(landscape, hours, wind, moisture=DRY, ignition=None):
    if ignition is None:
        ignition = np.zeros_like(landscape.known)
        ignition[len(ignition) // 2, len(ignition) // 2] = True
    engine = Engine(landscape, Physics(spotting=False))
    return engine.burn(ignition, hours, wind, moisture, np.random.default_rng(0)).arrival


def steady(speed, source):
    return Wind((0,), (speed,), (source,))


def reference_minutes(row):
    landscape = plane(
        row.fuel,
        slope=row.slope,
        aspect=row.aspect,
        canopy=row.cover,
        canopy_density=row.density,
        canopy_height=row.height,
        canopy_base_height=row.base,
    )
    moisture = Moisture((row.dead, row.dead + 1, row.dead + 2), (row.herb, row.woody))
    return minutes_to(landscape, row.wind, row["from"], moisture)


def test_head_flank_and_backing_rates_match_pyretechnics():
    """The nose, the tail and the widest point of the reference's ellipse all take one minute."""
    surface = RATES[RATES.density == 0]
    assert set(surface.fuel) == set(MODELS["code"])
    for _, row in surface.iterrows():
        minutes = reference_minutes(row)
        if row["head"] == 0:
            assert minutes(1, 0) == np.inf
            continue
        downhill = row.slope * np.array(
            [np.sin(np.radians(row.aspect)), np.cos(np.radians(row.aspect))]
        )
        ahead = np.array([row.head_east, row.head_north]) / row["head"]
        aside = np.cross([*ahead, -downhill @ ahead], [*downhill, 1])[:2] / np.hypot(1, row.slope)
        centre = ahead * (row["head"] - row.back) / 2
        points = np.array([ahead * row["head"], -ahead * row.back, centre + aside * row.flank])
        assert minutes(*points.T) == pytest.approx(1, rel=0.01), row


def test_crown_fires_head_and_back_match_pyretechnics():
    for _, row in RATES[RATES.density > 0].iterrows():
        head = np.array([row.head_east, row.head_north])
        points = np.array([head, -head / row["head"] * row.back])
        assert reference_minutes(row)(*points.T) == pytest.approx(1, rel=0.01), row


def area_ratios(place, rasters):
    terrain = Terrain.open(rasters)
    landscape = terrain.read(terrain.grid())
    rows, cols = np.indices(landscape.known.shape)
    ratios = []
    for _, case in AREAS[AREAS.place == place].iterrows():
        ignition = np.hypot(rows - case.row, cols - case.col) <= case.radius
        hours = arrival(landscape, case.hours, steady(case.wind, case["from"]), ignition=ignition)
        ratios.append(np.isfinite(hours).sum() / case.cells)
    assert ratios
    return np.array(ratios)


def test_burnt_areas_on_the_sample_match_pyretechnics():
    rasters = {"fuel": ROOT / "data/fuel.tif", "elevation": ROOT / "data/elevation.tif"}
    assert area_ratios("sample", rasters) == pytest.approx(1, abs=0.15)


def test_burnt_areas_in_vermont_match_pyretechnics(real):
    folder = real / "fire/vermont"
    rasters = {"fuel": folder / "fbfm40.tif", "elevation": folder / "elevation.tif"}
    assert area_ratios("surface", rasters) == pytest.approx(1, abs=0.15)
    rasters["canopy"] = folder / "canopy-cover.tif"
    rasters["canopy_density"] = folder / "canopy-density.tif"
    # Two of these twelve fires squeeze between roads, which the reference does too slowly on 30 m
    # cells. docs/fire-engines.md gives the figures.
    differences = np.sort(np.abs(area_ratios("canopy", rasters) - 1))
    assert differences[-3] < 0.15 and differences[-1] < 0.2


@given(fuels, st.integers(0, 25), bearings, st.sampled_from([0, 0.3, 0.7]), bearings)
def test_the_grid_keeps_the_ellipse_in_every_direction(fuel, speed, source, slope, aspect):
    landscape = plane(fuel, side=101, slope=slope, aspect=aspect)
    east, north = centres(101, 30)
    far = np.hypot(east, north) > 1400
    far &= np.hypot(east, north) < 1430
    exact = minutes_to(landscape, speed, source)(east[far], north[far]) / 60
    hours = 3 * exact.min()
    found = arrival(landscape, hours * 1.2, steady(speed, source))[far]
    ratio = (found / exact)[exact < hours]
    assert ratio.min() > 0.999 and ratio.max() < 1.05


@given(fuels, forests, st.floats(0, 30), st.floats(0.5, 10), st.sampled_from([0, 0.4]))
def test_more_wind_never_slows_the_head(fuel, forest, speed, more, slope):
    landscape = plane(fuel, slope=slope, aspect=270, **forest)
    slow, fast = (minutes_to(landscape, wind, 270)(1, 0) for wind in (speed, speed + more))
    assert fast <= slow * 1.0001


@given(fuels, forests, st.integers(0, 25), st.floats(0.3, 1), st.floats(0.5, 1), st.floats(1, 2))
def test_drier_fuel_never_slows_a_fire(fuel, forest, speed, dead, woody, wetness):
    landscape, wet = plane(fuel, side=41, **forest), DRY.scaled(wetness, wetness)
    drier = Moisture(wet.scaled(dead, 1).dead, (wet.live[0], wet.live[1] * woody))
    before, after = (
        arrival(landscape, 2000, steady(speed, 270), moisture) for moisture in (wet, drier)
    )
    assert after[20, -1] <= before[20, -1] * 1.0001
    assert np.isfinite(after).sum() >= np.isfinite(before).sum()


@pytest.mark.parametrize("speed", [0, 25])
def test_drier_herbs_slow_the_head_only_where_the_published_model_does(speed):
    """Curing lowers the reaction intensity of GR1, GR2 and SH9 a little."""
    dips = {101: 0.06, 102: 0.06, 149: 0.01}
    for fuel in MODELS["code"][MODELS["load_herb"] > 0]:
        landscape = plane(fuel)
        drying = [Moisture(live=(herb, 90)) for herb in range(150, 20, -15)]
        rates = [1 / minutes_to(landscape, speed, 270, moisture)(1, 0) for moisture in drying]
        assert (rates >= np.maximum.accumulate(rates) * (1 - dips.get(fuel, 1e-5))).all(), fuel


@pytest.mark.parametrize(
    "wind",
    [steady(0, 0), steady(6, 203), steady(20, 266), Wind((0, 1, 2), (8, 3, 12), (270, 0, 200))],
)
def test_cell_size_hardly_changes_arrival_times(wind):
    times = []
    for finer in (1, 3, 9):
        landscape = plane(104, side=30 * finer + 1, size=90 / finer, slope=0.2, aspect=100)
        times.append(arrival(landscape, 500, wind)[::finer, ::finer])
    away = (np.hypot(*centres(31, 90)) > 500) & (times[2] < 12)
    assert away.sum() > 20
    for coarse in times[:2]:
        assert np.abs(coarse[away] / times[2][away] - 1).mean() < 0.05
        assert np.percentile(np.abs(coarse[away] / times[2][away] - 1), 95) < 0.1


def test_a_wind_table_that_never_changes_gives_the_steady_fire():
    landscape, hours = plane(186, side=61, slope=0.3), tuple(np.arange(0, 12, 0.25))
    table = Wind(hours, (7,) * len(hours), (250,) * len(hours))
    assert arrival(landscape, 12, table) == pytest.approx(
        arrival(landscape, 12, steady(7, 250)), rel=1e-3
    )


def test_a_slow_fire_feels_a_gale_at_once():
    """In the calm, it would take an hour to cross one cell."""
    landscape = plane(102, side=101)
    hours = arrival(landscape, 1, Wind((0, 0.25), (0, 20), (0, 270)))[50, 100]
    assert hours == pytest.approx(0.25 + minutes_to(landscape, 20, 270)(1500, 0) / 60, rel=0.02)


def test_nodata_beside_high_ground_is_no_cliff():
    heights = np.full((5, 5), 2000.0)
    heights[:, 0] = np.nan
    landscape = Landscape.of(plane(102, side=5).grid, heights, np.full((5, 5), 102))
    assert not ground_of(landscape, crown_fire=False)["rise_east"].any()
