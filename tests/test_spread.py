import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from helpers import OUTLINES, ROOT, read, save

import geodamage
from geodamage.fire.automaton import NEIGHBOURS, Simulator
from geodamage.fire.landscape import Landscape, Wind
from geodamage.grid import Grid
from geodamage.layers.wind import read_wind

CELLS = Affine(30, 0, 500_000, 0, -30, 4_300_000)
SAMPLE = {"fuel": ROOT / "data/fuel.tif", "elevation": ROOT / "data/elevation.tif"}
NEAR_TOWN = (-122.52, 38.862)
both_engines = pytest.mark.parametrize("engine", ["physical", "automaton"])


def place(col, row, transform=CELLS, crs=32610):
    return gpd.GeoSeries([shapely.Point(transform @ (col, row))], crs=crs)


def burn(fuel=None, elevation=None, transform=CELLS, crs=32610, **options):
    """Run fires from the middle of 101 x 101 cells of grass."""
    layers = {"fuel": np.full((101, 101), 102) if fuel is None else fuel, "elevation": elevation}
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


@both_engines
@pytest.mark.parametrize("source", [0, 90, 225])
def test_fire_runs_downwind(engine, source):
    found = burn(wind_speed=9, wind_from=source, hours=1.5, engine=engine)
    assert heading(found.values[-1]) == pytest.approx((source + 180) % 360, abs=6)


def test_a_gale_carries_the_default_fire_to_homes_far_downwind():
    homes = pd.concat([place(95.5, 50.5), place(40.5, 50.5)])
    chances = []
    for speed in (0, 5, 20):
        burn(wind_speed=speed, wind_from=270, hours=1, buildings=homes)
        chances.append(gpd.read_file("spread-scenario/buildings.gpkg", layer="buildings").p_reached)
    assert np.array(chances)[:2].max() == 0 and chances[2][0] > 0.8 and chances[2][1] == 0


@pytest.mark.parametrize("options", [{"variation": 0, "runs": 1, "hours": 1}, {"p_h": 0.4}])
def test_wind_is_from_true_north_on_a_turned_grid(options):
    """In Vermont, LANDFIRE's grid is turned by 14 degrees."""
    turned = Affine(30, 0, 1_840_000, 0, -30, 2_610_000)
    found = burn(transform=turned, crs=5070, wind_speed=10, wind_from=0, **options)
    assert heading(found.values[-1]) == pytest.approx(166, abs=6)


@both_engines
def test_fire_runs_uphill(engine):
    found = burn(elevation=np.indices((101, 101))[1] * 12, engine=engine)
    assert heading(found.values[-1]) == pytest.approx(90, abs=6)


@both_engines
@pytest.mark.parametrize("cell_size", [None, 90])
def test_a_grass_fire_stops_at_a_thin_diagonal_stream(engine, cell_size):
    rows, cols = np.indices((101, 101))
    fuel = np.where(rows + cols == 120, 98, 102)
    found = burn(fuel, wind_speed=10, wind_from=315, cell_size=cell_size, engine=engine)[-1]
    along = (found.x - 500_000) / 30 + (4_300_000 - found.y) / 30
    assert found.where(along > 121).max() == 0
    assert found.where((along > 110) & (along < 115)).max() > 0.9


def test_embers_cross_a_river_downwind_only():
    fuel = np.full((101, 101), 145)
    fuel[:, 45:47] = fuel[:, 70:73] = 98
    gale = {"wind_speed": 15, "wind_from": 270, "hours": 2, "runs": 10, "variation": 0}
    with_embers = burn(fuel, **gale).values[-1]
    assert with_embers[:, 73:].max() > 0.8 and with_embers[:, :47].max() == 0
    assert burn(fuel, **gale, spotting=False).values[-1, :, 70:].max() == 0


def test_cell_size_does_not_change_the_automatons_speed():
    radii = []
    for size in (15, 30, 60):
        found = burn(np.full((101, 101), 145), cell_size=size, hours=4.2, engine="automaton")
        radii.append(np.sqrt(found.values[-1].sum()) * size)
    assert radii == pytest.approx([radii[1]] * 3, rel=0.05)


@pytest.mark.parametrize("options", [{"wind_speed": 6, "wind_from": 0, "hours": 1}, {"p_h": 0.3}])
def test_seeded_ensembles_repeat_whatever_the_threads(options):
    first, again, other = (
        burn(np.full((101, 101), 145), seed=seed, workers=workers, **options)
        for seed, workers in ((1, 1), (1, 4), (2, 1))
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_runs_differ_unless_told_not_to():
    breeze = {"wind_speed": 4, "wind_from": 0, "hours": 2}
    assert len(np.unique(burn(**breeze))) > 20
    assert np.array_equal(burn(**breeze, variation=0), burn(**breeze, runs=1))


def test_the_summary_says_when_runs_went_out_or_left_the_rasters():
    island = np.full((101, 101), 98)
    island[48:53, 48:53] = 102
    assert not re.search("went out|left the", burn().summary)
    assert "went out early in 30 of 30 runs" in burn(island, hours=9).summary
    assert "went out early in 1 of 1 run" in burn(dead_moisture=20, runs=1).summary
    assert "went out early" in burn(p_h=0.05).summary
    summary = burn(wind_speed=20, wind_from=270, runs=1).summary
    assert "left the rasters in 1 of 1 run, first after 0.6 hours" in summary
    assert "went out" not in summary


def test_an_option_of_the_automaton_selects_it():
    for options, engine in (({}, "physical"), ({"step_hours": 0.5}, "automaton")):
        burn(**options, runs=1)
        assert json.loads(Path("spread-scenario/scenario.json").read_text())["engine"] == engine


def test_only_the_physical_engine_imports_numba():
    code = "import sys, geodamage_cli, geodamage.api.spread; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def download():
    """The eight layers of a LANDFIRE landscape, for a hillside of shrubs under conifers."""
    values = {"ASP": 270, "SLPD": 6, "FBFM40": 165, "CC": 65, "CH": 150, "CBH": 5, "CBD": 12}
    layers = {name: np.full((101, 101), value, "int16") for name, value in values.items()}
    layers["ELEV"] = (np.indices((101, 101))[1] * 3).astype("int16")
    for layer in layers.values():
        layer[:3] = -9999
    return layers


def stacked(path, layers, order, names=None, **options):
    save(Path(path), np.array([layers[name] for name in order.split()]), CELLS, **options)
    if names:
        with rasterio.open(path, "r+") as raster:
            raster.descriptions = [names.format(name) for name in order.split()]
    return path


def test_a_landfire_download_gives_what_its_layers_give(download):
    def spread(**rasters):
        fire = {"ignition": place(20.5, 50.5), "wind_speed": 8, "wind_from": 270, "hours": 0.5}
        return geodamage.spread(**rasters, **fire, runs=1, overwrite=True).values

    alone = {name: stacked(f"{name}.tif", download, name, nodata=32767) for name in download}
    separate = {
        "fuel": alone["FBFM40"],
        "elevation": alone["ELEV"],
        "canopy": alone["CC"],
        "canopy_density": alone["CBD"],
    }
    expected = spread(**separate, canopy_height=15, canopy_base_height=0.5)
    surface_only = spread(**separate, canopy_height=15, canopy_base_height=0.5, crown_fire=False)
    assert np.nansum(expected) > 20 * np.nansum(surface_only)

    landscape_order = "ELEV SLPD ASP FBFM40 CC CH CBH CBD"
    new = stacked("job/j1.tif", download, "CBD CBH ASP CH CC FBFM40 ELEV", "LF2024_{}_CONUS")
    lcp = stacked("plain.tif", download, landscape_order)
    rasterio.shutil.copy(lcp, "farsite.lcp", "LCP", CALCULATE_STATS="NO", LATITUDE=39)
    for rasters in (
        {**separate, "canopy_height": alone["CH"], "canopy_base_height": alone["CBH"]},
        {"fuel": new},
        {"fuel": new, "elevation": new, "canopy": new},
        {"fuel": shutil.make_archive("lfps", "zip", "job")},
        {"fuel": stacked("old.tif", download, landscape_order, "US_220{}_22")},
        {"fuel": lcp},
        {"fuel": "farsite.lcp"},
    ):
        assert np.array_equal(spread(**rasters), expected, equal_nan=True), rasters
    assert np.array_equal(spread(fuel=new, canopy_base_height=10), surface_only, equal_nan=True)

    download["FBFM13"] = download["CC"]
    with pytest.raises(geodamage.GeodamageError, match="includes FBFM40"):
        spread(fuel=stacked("13.tif", download, "ELEV FBFM13 CC", "US_220{}"))
    rasterio.shutil.copy(lcp, "feet.lcp", "LCP", LATITUDE=39, ELEVATION_UNIT="FEET")
    with pytest.raises(geodamage.GeodamageError, match="elevation in Feet"):
        spread(fuel="feet.lcp")


def test_an_assessment_serves_as_buildings_and_is_never_replaced(given, copy_of):
    folder = copy_of(given)
    options = {**SAMPLE, "ignition": NEAR_TOWN, "hours": 1, "runs": 1, "overwrite": True}
    for buildings in (folder, folder / "buildings.gpkg"):
        geodamage.spread(**options, buildings=buildings)
        table = gpd.read_file("spread-scenario/buildings.gpkg", layer="buildings")
        for column in ("building_id", "final_damage"):
            assert table[column].tolist() == given.buildings[column].tolist()
    assert str(ROOT) not in Path("spread-scenario/map.html").read_text("utf-8")
    with pytest.raises(geodamage.GeodamageError, match="holds an assessment"):
        geodamage.spread(**options, buildings=OUTLINES, output=folder)


def test_a_very_large_raster_is_cut_to_the_fires_surroundings(monkeypatch):
    whole = burn(hours=0.5, runs=1)
    monkeypatch.setattr("geodamage.api.spread.MAX_CELLS", 70 * 70)
    part = burn(hours=0.5, runs=1)
    assert part.size < whole.size / 2 and np.array_equal(part, whole.sel(x=part.x, y=part.y))


@pytest.mark.parametrize("screen", [(1280, 800), (360, 640)])
def test_the_map_opens_on_the_fire_and_follows_the_slider(visit, screen):
    Path("wind.csv").write_text("hour,speed,from\n0,3,270\n1,4,225\n")
    home = gpd.GeoDataFrame(
        {"owner": ["<img src=x onerror=alert(1)>"]}, geometry=place(57, 50), crs=32610
    )
    fuel = np.full((400, 400), 102)
    burn(fuel, wind="wind.csv", hours=2, interval=0.25, runs=1, buildings=home, reach=60)
    page = visit(
        Path("spread-scenario/map.html"),
        viewport=dict(zip(("width", "height"), screen, strict=True)),
    )
    fire = page.locator("img.burn").bounding_box()
    assert fire["width"] > 100 and fire["x"] > 0 and fire["x"] + fire["width"] < screen[0]
    assert "4 m/s from the south-west" in page.inner_text(".timebar")

    with rasterio.open("spread-scenario/arrival-hours.tif") as raster:
        rows, cols = np.nonzero(np.isfinite(raster.read(1)))
    cell = fire["width"] / (np.ptp(cols) + 1)
    page.mouse.click(fire["x"] + (57 - cols.min()) * cell, fire["y"] + (50 - rows.min()) * cell)
    popup = page.inner_text(".popup")
    assert "100% of runs by 2 h" in popup and "within 60 m" in popup and "<img" in popup
    page.get_by_label("Time").fill("0")
    assert "in 0% of runs by 0.25 h" in page.inner_text(".popup")
    assert "3 m/s from the west" in page.inner_text(".timebar")
    page.get_by_label("Time").click(trial=True)  # Nothing covers the slider.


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
    ) == pytest.approx((0, 7.5), abs=0.01)
    likely = gpd.read_file("out/perimeters.gpkg", layer="perimeters").query(
        "hours == 4 and probability == 0.5"
    )
    assert (
        likely.area.item() == pytest.approx(900 * (array.sel(time=4) >= 0.5).sum().item())
        and likely.is_valid.all()
    )
    chances = gpd.read_file("out/buildings.gpkg", layer="buildings").p_reached
    page, unreached = visit(Path("out/map.html")), ".row:has-text('not reached') .count"
    last_picture = page.get_attribute("img.burn", "src")
    assert chances.max() > 0 and page.inner_text(unreached) == str((chances == 0).sum())
    page.get_by_label("Time").fill("0")
    assert "After 1 h" in page.inner_text(".timebar")
    assert page.get_attribute("img.burn", "src") != last_picture
    assert page.inner_text(unreached) == str(chances.notna().sum())


def test_homes_on_urban_cells_do_not_look_safe():
    fuel = np.full((101, 101), 102)
    fuel[:, 60:], fuel[:, 10:14] = 91, 98
    homes = gpd.GeoDataFrame(
        geometry=[*(place(col, 50.5)[0] for col in (61.5, 80, 2, 500)), None], crs=32610
    )
    assert burn(fuel, buildings=homes, wind_speed=8, wind_from=270)[-1, :, 60:].max() == 0
    table = gpd.read_file("spread-scenario/buildings.gpkg", layer="buildings")
    assert table.status.tolist() == ["modelled", "urban", "modelled", "outside", "no-geometry"]
    assert (
        table.p_reached.fillna(-1).tolist() == [1, -1, 0, -1, -1] and table.reached_by_hour[0] == 1
    )


@pytest.mark.parametrize(("engine", "hours"), [("physical", 16), ("automaton", 1)])
def test_a_perimeter_on_canopy_alone_with_elevation_on_another_grid(tmp_path, engine, hours):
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
        hours=hours,
        runs=5,
        engine=engine,
    )[-1].values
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
        "minutes,Wind (mph),from\n0,10,45\n90,20,270\n",
    ],
)
def test_wind_tables(tmp_path, text):
    (tmp_path / "wind.csv").write_bytes(text.encode())
    assert read_wind(tmp_path / "wind.csv", None) == pytest.approx(
        np.array([[0, 1.5], [4.4704, 8.9408], [45, 270]])
    )


@pytest.mark.parametrize(("engine", "speed"), [("physical", 4), ("automaton", 10)])
def test_the_fire_turns_with_the_wind(tmp_path, engine, speed):
    (tmp_path / "wind.csv").write_text(f"hour,speed,from\n0,{speed},270\n2,{speed},0\n9,0,calm\n")
    found = burn(wind="wind.csv", engine=engine).values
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
    assert "in percent" in spread("-122.52,38.862", "--dead-moisture", 0.06)
    assert "give 1 or 2" in spread("-122.52,38.862", "--live-moisture", "30,60,90")
    assert "for the automaton" in spread("-122.52,38.862", "--engine", "physical", "--p-h", 0.3)
    assert "for the physical" in spread("-122.52,38.862", "--engine", "automaton", "--no-spotting")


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


def test_sequences_name_their_landscape_as_stored_models_do(sequences):
    """A model holds this record, and would be refused if the same inputs gave another."""
    assert json.loads(np.load(sequences)["about"].item()) == {
        "format": 1,
        "landscape": "056da7ae1e739141780ba4c1b02632fb9553a4c28d0e0b1ca06ce4c7cf4349eb",
        "wind": [[0], [0], [0]],
        "step_hours": 0.1,
        "p_h": 0.58,
        "interval": 2,
    }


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
