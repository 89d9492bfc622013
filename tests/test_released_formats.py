"""What users stored with geodamage 0.1.0 opens whole. See tests/released/make_format_1.py."""

import json
import tarfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rioxarray
from helpers import ROOT

import geodamage
from geodamage.datasets.layouts import read_data

CHANCES = ["p_no_damage", "p_minor_damage", "p_major_damage", "p_destroyed"]


@pytest.fixture
def expected(tmp_path):
    """Unpack the stored files into the working folder, and return what the release read in them."""
    with tarfile.open(ROOT / "tests/released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads(Path("expected.json").read_text())


def assert_as_stored(folder, stored):
    assessment = geodamage.Assessment(folder)
    assert assessment.counts == stored["counts"]
    for column, values in stored["buildings"].items():
        assert assessment.buildings[column].tolist()[: len(values)] == values


@pytest.mark.parametrize("model", ["small.safetensors", "adapted/adapted.safetensors"])
@pytest.mark.parametrize(("basis", "pre"), [("pre-post", "before.tif"), ("post", None)])
def test_a_model_gives_the_answers_that_it_gave(expected, model, basis, pre):
    found = geodamage.infer(
        "after.tif", pre=pre, buildings="homes.gpkg", model=model, align=False, map=False
    ).buildings
    assert set(found["basis"]) == {basis}
    assert found[CHANCES].to_numpy(float) == pytest.approx(
        np.array(expected[model][basis]), abs=1e-3
    )


@pytest.mark.parametrize("folder", ["reviewed", "adapted"])
def test_an_assessment_keeps_its_ids_grades_and_verdicts(expected, folder):
    assert_as_stored(folder, expected[folder])
    geodamage.report(folder, overwrite=True)
    assert "data:image/" in geodamage.web_map(folder).read_text("utf-8")
    assert_as_stored(folder, expected[folder])
    exported = pd.read_csv(f"{folder}/buildings.csv")["final_damage"].value_counts()
    for grade in ("no-damage", "minor-damage", "major-damage", "destroyed"):
        assert exported.get(grade, 0) == expected[folder]["counts"][grade]


def test_no_stored_review_is_lost(expected):
    before = gpd.read_file("reviewed/reviews.gpkg", layer="reviews")
    geodamage.report("reviewed", overwrite=True)
    after = gpd.read_file("reviewed/reviews.gpkg", layer="reviews")
    # The one new row is the verdict that was typed into buildings.gpkg.
    assert after["verdict"].tolist() == [*before["verdict"], "minor-damage"]
    assert after.geometry[: len(before)].geom_equals(before.geometry).all()
    assert len(gpd.read_file("reviewed/reviews.gpkg", layer="checked_cells")) == 1


def test_a_crop_folder_is_read_and_can_be_cut_again(expected):
    manifest = gpd.read_file("chips/manifest.gpkg")
    samples, _ = read_data("chips", {})
    assert [(s.image, s.pre, s.split, s.labels) for s in samples] == [
        (Path("chips", row.chip), Path("chips", row.pre_chip), row.split, [row.label])
        for row in manifest.itertuples()
    ]
    geodamage.crop("after.tif", "homes.gpkg", size=8, output="chips", overwrite=True)
    assert not Path("chips/pre").exists() and len(list(Path("chips").rglob("*.tif"))) == 20


def test_a_scenario_opens_and_can_be_run_again(expected):
    burn = rioxarray.open_rasterio("scenario/burn-probability.tif", masked=True).load()
    assert burn.sum(["y", "x"]).to_numpy() == pytest.approx(expected["burnt_cells"], abs=0.01)
    burn.close()
    stored = gpd.read_file("scenario/buildings.gpkg", layer="buildings")
    settings = json.loads(Path("scenario/scenario.json").read_text())["parameters"]
    geodamage.spread(
        fuel=ROOT / "data/fuel.tif",
        ignition=(-122.53, 38.852),
        hours=settings["hours"][-1],
        runs=settings["runs"],
        buildings="homes.gpkg",
        output="scenario",
        overwrite=True,
    )
    again = gpd.read_file("scenario/buildings.gpkg", layer="buildings")
    assert set(stored.columns) <= set(again.columns)
    assert again["parcel"].tolist() == stored["parcel"].tolist()
