from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import OUTLINES, ROOT, read, save

import geodamage
from geodamage.fire.landscape import NEIGHBOURS, Landscape, Wind
from geodamage.fire.simulator import Simulator
from geodamage.grid import Grid
from geodamage.layers.wind import read_wind

CELLS = Affine(30, 0, 500_000, 0, -30, 4_300_000)
SAMPLE = {"fuel": ROOT / "data/fuel.tif", "elevation": ROOT / "data/elevation.tif"}
NEAR_TOWN = (-122.52, 38.862)


def place(col, row, transform=CELLS, crs=32610):
    return gpd.GeoSeries([shapely.Point(transform @ (col, row))], crs=crs)


def burn(fuel=None, elevation=None, transform=CELLS, crs=32610, **options):
    """Run fires from the middle of 101 x 101 cells of shrubs."""
    layers = {"fuel": np.full((101, 101), 145) if fuel is None else fuel, "elevation": elevation}
    files = {
        name: save(Path(f"{name}.tif"), values[None].astype("int16"), transform, f"EPSG:{crs}")
        for name, values in layers.items()
        if values is not None
    }
    options = {
        "ignition": place(50.5, 50.5, transform, crs),
        "hours": 4,
        "runs": 30,
        "overwrite": True,
        **options,
    }
    return geodamage.spread(**files, **options)


def heading(probability):
    """Return the bearing, on the grid, from the middle to the burnt area's centre."""
    rows, cols = np.indices(probability.shape) - 50
    return np.degrees(np.arctan2((cols * probability).sum(), -(rows * probability).sum())) % 360


def test_one_step_follows_the_published_formula():
    heights = np.array([[0, 4, 9], [-3, 0, 2], [-20, -6, 30]], float)
    land = Landscape.of(
        Grid(None, CELLS, 3, 3, 1.0), heights, np.full((3, 3), 182), canopy=np.full((3, 3), 70)
    )
    simulator, start = Simulator(land, Wind((0,), (5,), (300,)), 1, 0.1), np.pad([[True]], 1)
    rng = np.random.default_rng(0)
    found = np.mean([simulator.run(start, rng) == 1 for _ in range(4000)], axis=0)
    for down, across in NEIGHBOURS:
        turn = np.arctan2(across, -down) - np.radians(120)
        slope = np.degrees(np.arctan(heights[1 + down, 1 + across] / (30 * np.hypot(down, across))))
        chance = (
            0.58
            * 0.7
            * 1.3
            * np.exp(0.045 * 5)
            * np.exp(0.131 * 5 * (np.cos(turn) - 1))
            * np.exp(0.078 * slope)
        )
        assert found[1 + down, 1 + across] == pytest.approx(min(chance, 1), abs=0.025)


@pytest.mark.parametrize("source", [0, 90, 225])
def test_fire_runs_downwind(source):
    assert heading(burn(wind_speed=9, wind_from=source).values[-1]) == pytest.approx(
        (source + 180) % 360, abs=6
    )


def test_wind_is_from_true_north_on_a_turned_grid():
    """In Vermont, LANDFIRE's grid is turned by 14 degrees."""
    found = burn(
        transform=Affine(30, 0, 1_840_000, 0, -30, 2_610_000),
        crs=5070,
        wind_speed=12,
        wind_from=0,
        p_h=0.4,
    )
    assert heading(found.values[-1]) == pytest.approx(166, abs=6)


def test_fire_runs_uphill():
    assert heading(burn(elevation=np.indices((101, 101))[1] * 12).values[-1]) == pytest.approx(
        90, abs=6
    )


@pytest.mark.parametrize("cell_size", [None, 90])
def test_fire_stops_at_a_thin_diagonal_stream(cell_size):
    rows, cols = np.indices((101, 101))
    found = burn(
        np.where(rows + cols == 120, 98, 102), wind_speed=10, wind_from=315, cell_size=cell_size
    )[-1]
    along = (found.x - 500_000) / 30 + (4_300_000 - found.y) / 30
    assert (
        found.where(along > 121).max() == 0
        and found.where((along > 110) & (along < 115)).max() > 0.9
    )


def test_cell_size_does_not_change_the_speed():
    areas = [
        (found := burn(cell_size=size, hours=4.2)).values[-1].sum() * found.rio.resolution()[0] ** 2
        for size in (15, 30, 60)
    ]
    assert np.sqrt(areas) == pytest.approx([np.sqrt(areas[1])] * 3, rel=0.05)


def test_seeded_ensembles_repeat_whatever_the_threads():
    first, again, other = (
        burn(seed=seed, workers=workers, p_h=0.3) for seed, workers in ((1, 1), (1, 4), (2, 1))
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_outputs_agree_with_each_other(run, visit):
    wind = ROOT / "data/wind.csv"
    printed = run(
        "spread",
        *(f"--{k}={v}" for k, v in SAMPLE.items()),
        "--ignition",
        "-122.52,38.862",
        "--wind",
        wind,
        "--hours",
        7.5,
        "--buildings",
        OUTLINES,
        "-o",
        "out",
    )
    assert "not a forecast" in printed
    array = geodamage.spread(**SAMPLE, ignition=NEAR_TOWN, wind=wind, hours=7.5)
    with rasterio.open("out/burn-probability.tif") as raster:
        assert np.array_equal(raster.read(), array) and raster.descriptions[-2:] == ("7 h", "7.5 h")
        assert (raster.transform, raster.crs) == (array.rio.transform(), array.rio.crs)
    assert array.dims == ("time", "y", "x") and (array.diff("time") >= 0).all()
    arrival = read("out/arrival-hours.tif")[0]
    assert np.array_equal(np.isfinite(arrival), array[-1] > 0) and (
        np.nanmin(arrival),
        np.nanmax(arrival),
    ) == pytest.approx((0, 7.5))
    likely = gpd.read_file("out/perimeters.gpkg", layer="perimeters").query(
        "hours == 4 and probability == 0.5"
    )
    assert (
        likely.area.item() == pytest.approx(900 * (array.sel(time=4) >= 0.5).sum().item())
        and likely.is_valid.all()
    )
    page = visit(Path("out/map.html"))
    late = (
        page.get_attribute("img.burn", "src"),
        page.inner_text(".row:has-text('50% or more') .count"),
    )
    page.get_by_label("Time").fill("0")
    assert (
        "After 1 h" in page.inner_text(".panel")
        and page.get_attribute("img.burn", "src") != late[0]
    )
    homes = gpd.read_file("out/buildings.gpkg", layer="buildings")
    assert (late[1], page.inner_text(".row:has-text('50% or more') .count")) == (
        str((homes.p_reached >= 0.5).sum()),
        "0",
    )


def test_homes_on_urban_cells_do_not_look_safe():
    fuel = np.full((101, 101), 102)
    fuel[:, 60:], fuel[:, 10:14] = 91, 98
    homes = gpd.GeoDataFrame(
        geometry=[*(place(col, 50.5)[0] for col in (61.5, 80, 2, 500)), None], crs=32610
    )
    assert burn(fuel, buildings=homes)[-1, :, 60:].max() == 0
    table = gpd.read_file("spread-scenario/buildings.gpkg", layer="buildings")
    assert table.status.tolist() == ["modelled", "urban", "modelled", "outside", "no-geometry"]
    assert (
        table.p_reached.fillna(-1).tolist() == [1, -1, 0, -1, -1] and table.reached_by_hour[0] == 1
    )


def test_a_perimeter_on_canopy_alone_with_elevation_on_another_grid(tmp_path):
    canopy = np.full((1, 101, 101), 60, "int16")
    canopy[0, :5] = -9999
    heights = save(
        tmp_path / "dem.tif",
        np.zeros((1, 400, 400), "float32"),
        Affine(3e-4, 0, -123.05, 0, -3e-4, 38.9),
        "EPSG:4326",
    )
    perimeter = place(50, 50).buffer(300).to_crs(4326)
    found = geodamage.spread(
        canopy=save(tmp_path / "cc.tif", canopy, CELLS, nodata=32767),
        elevation=heights,
        ignition=perimeter,
        hours=1,
        runs=5,
    )[0].values
    assert (found[43:57, 43:57] == 1).all() and found[50, 66] > 0 and found[50, 72] == 0
    assert np.isnan(found[:5]).all() and np.isfinite(found[5:]).all()


@pytest.mark.parametrize(
    "text",
    [
        "hour,speed,from\n0,4.4704,45\n1.5,8.9408,270\n",
        (
            "Station 4\n\nHours;Wind speed (m/s);Gust speed;Wind "
            "direction\r\n0;4,4704;9;45°\r\n1,5;8,9408;9;270\r\n"
        ),
        "\ufefftime,speed_mph,dir\n2025-01-07 23:00,10,NE\n2025-01-08 00:30,20,w\n",
    ],
)
def test_wind_tables(tmp_path, text):
    (tmp_path / "wind.csv").write_bytes(text.encode())
    assert read_wind(tmp_path / "wind.csv", None) == pytest.approx(
        np.array([[0, 1.5], [4.4704, 8.9408], [45, 270]])
    )


def test_the_fire_turns_with_the_wind(tmp_path):
    (tmp_path / "wind.csv").write_text("hour,speed,from\n0,10,270\n2,10,0\n")
    found = burn(wind="wind.csv").values
    assert (
        heading(found[1]) == pytest.approx(90, abs=8) and 110 < heading(found[3] - found[1]) < 180
    )


def test_refusals(tmp_path, refused):
    def spread(ignition, *options):
        return refused(
            "spread", "--fuel", SAMPLE["fuel"], "--hours", 2, "--ignition", ignition, *options
        )

    with rasterio.open(SAMPLE["fuel"]) as raster:
        river = place(*np.argwhere(raster.read(1) == 98)[50][::-1] + 0.5, raster.transform).to_crs(
            4326
        )[0]
    save(tmp_path / "far.tif", np.ones((1, 9, 9), "int16"), CELLS)
    (tmp_path / "wind.csv").write_text("time,speed,from\n01/02/2025 10:00,3,0\n")
    assert "lies on water" in spread(f"{river.x},{river.y}")
    assert "falls on the landscape" in spread("-100,40")
    assert "does not overlap" in spread("-122.52,38.862", "--elevation", "far.tif")
    assert "--wind-from" in spread("-122.52,38.862", "--wind-speed", 5)
    assert "line 2" in spread("-122.52,38.862", "--wind", "wind.csv")
    assert "no FBFM40 code" in spread("-122.52,38.862", "--fuel", SAMPLE["elevation"])
    assert "not a diffusion model" in spread("-122.52,38.862", "--model", "damage")


@pytest.fixture(scope="module")
def sequences(tmp_path_factory):
    return geodamage.spread(
        **SAMPLE,
        sequences=24,
        hours=4,
        interval=2,
        cell_size=187.5,
        output=tmp_path_factory.mktemp("fires"),
    )


def test_a_diffusion_model_serves_its_own_landscape_only(sequences, refused):
    settings = {"network.widths": [8, 16], "network.guidance": 1.5, "samples": 64}
    model = geodamage.train("fire-diffusion", sequences, epochs=1, settings=settings)
    options = {
        **SAMPLE,
        "cell_size": 187.5,
        "ignition": NEAR_TOWN,
        "hours": 6,
        "runs": 6,
        "model": model,
        "overwrite": True,
    }
    found = geodamage.spread(**options)
    assert (
        found.time.values.tolist() == [2, 4, 6]
        and found[0].max() == 1
        and (found.diff("time") >= 0).all()
    )
    assert np.array_equal(found, geodamage.spread(**options))
    assert geodamage.spread(**{**options, "hours": 2, "runs": 1}, sampler_steps=500).max() == 1
    for change, cause in (
        ({"elevation": None}, "another landscape"),
        ({"wind_speed": 3, "wind_from": 0}, "another wind"),
        ({"hours": 5}, "multiple"),
    ):
        with pytest.raises(geodamage.GeodamageError, match=cause):
            geodamage.spread(**options | change)
    np.savez("nowhere.npz", frames=np.load(sequences)["frames"])
    geodamage.train("fire-diffusion", "nowhere.npz", epochs=1, settings=settings, output="nowhere")
    assert "only serves evaluate" in refused(
        "spread",
        "--fuel",
        SAMPLE["fuel"],
        "--ignition",
        "-122.52,38.862",
        "--hours",
        2,
        "--model",
        "nowhere.safetensors",
        "-o",
        "new",
    )
    assert "another landscape" in refused(
        "evaluate", "nowhere.safetensors", sequences.with_name("ensembles.npz")
    )


@pytest.mark.parametrize("recipe", ["fire-cnn", "fire-convlstm"])
def test_the_baselines_beat_no_change(sequences, recipe):
    model = geodamage.train(recipe, sequences, epochs=2, settings={"samples": 800})
    (scores,) = geodamage.evaluate(model, sequences.with_name("ensembles.npz")).scores.values()
    with np.load(sequences.with_name("ensembles.npz")) as file:
        assert scores["no_change_rmse"] == pytest.approx(
            np.sqrt(np.square(file["outcomes"].mean(axis=2) - file["start"]).mean())
        )
    assert (
        scores["probability_rmse"] < scores["no_change_rmse"]
        and 0 < scores["ssim_after_step_2"] < 1
    )
