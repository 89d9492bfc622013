"""A verdict stays on its building, whatever happens to the assessment."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from helpers import ROOT, paired, stored
from hypothesis import given as for_all
from hypothesis import strategies
from incident import (
    assert_files_agree,
    by_id,
    draw,
    edit,
    flight,
    homes,
    judge,
    move,
    open_ground,
    part,
)

import geodamage
from geodamage.assessment import identity
from geodamage.assessment.verdict_log import VerdictLog


def assess(**options):
    image = "a.tif" if Path("a.tif").exists() else flight("a.tif")
    return geodamage.infer(image, output="out", overwrite=True, map=False, **options)


def reviews(folder="out"):
    return gpd.read_file(f"{folder}/reviews.gpkg", layer="reviews")


def test_ids_and_verdicts_leave_and_return_with_their_buildings():
    first = assess()
    table = by_id(first)
    small, large = table.area_m2.idxmin(), table.area_m2.idxmax()
    judge("out", {small: "not-a-building", large: "minor-damage"})
    fewer = assess(min_area=table.area_m2.min() + 5)
    assert small not in by_id(fewer).index and fewer.verdicts.lost == 1
    assert "not-a-building" not in set(fewer.buildings.final_damage)
    assert "no longer in this assessment: 1" in fewer.summary()
    elsewhere = geodamage.infer(
        flight("b.tif", shift=(4000, 0)), output="out", overwrite=True, map=False
    )
    assert elsewhere.buildings.final_damage.tolist() == elsewhere.buildings.damage.tolist()
    assert elsewhere.buildings.building_id.min() > table.index.max()
    again = by_id(assess())
    assert again.geometry.equals(table.geometry) and len(reviews()) == 2
    assert again.final_damage[[small, large]].tolist() == ["not-a-building", "minor-damage"]


def test_a_stray_point_takes_its_verdict_with_it():
    points = homes().set_geometry(homes().centroid)
    stray = points.iloc[[3]].assign(parcel="stray")
    points.geometry = points.translate(1.5, 0)
    assess(buildings=pd.concat([stray, points]))
    judge("out", {5: "destroyed", 1: "not-a-building"})
    for listed in (points.to_crs(4326), homes()[::-1]):
        table = assess(buildings=listed).buildings.sort_values("building_id")
        assert table.building_id.tolist() == list(range(2, len(points) + 2))
        assert table.parcel.tolist() == points.parcel.tolist()
        assert table.final_damage.iloc[3] == "destroyed"
        assert "not-a-building" not in set(table.final_damage)


def test_added_buildings_are_rows_with_lasting_ids():
    listed = homes().assign(number=9007199254740993)
    first = assess(buildings=listed)
    left, *_, right = open_ground(listed, 100)
    log = VerdictLog(first)
    (row, withdrawn), (_, kept) = (log.add_building(p, "destroyed") for p in (left, right))
    log.remove([row])
    draw("out", left, "reviews.gpkg", verdict="Destroyed")
    geodamage.report("out")
    table = stored(Path("out"))
    assert table.building_id[len(listed) :].tolist() == [kept, kept + 1] and kept > withdrawn
    assert set(table.geom_type) == {"Polygon"} and table.geometry.iloc[-1].contains(left)
    assert Path("out/buildings.csv").read_text().count(",9007199254740993") == len(listed)
    half = assess(buildings=listed, aoi=part(0, 224))
    assert half.buildings.building_id[len(listed) :].tolist() == [kept + 1]
    whole = assess(buildings=listed)
    assert whole.counts["destroyed"] == first.counts["destroyed"] + 2
    assert set(whole.buildings.number.dropna()) == {9007199254740993}
    assert_files_agree("out")


def test_edits_in_a_gis_are_saved_once_and_last():
    first = assess(buildings=homes())
    table, counts = by_id(first), first.counts
    burnt, moved = table.index[table.damage == "destroyed"][:2]
    spot, other, third = open_ground(table, 3)
    judge("out", {moved: "destroyed"})
    edit("out", "UPDATE buildings SET damage = 'Minor damage' WHERE building_id = ?", int(burnt))
    move("out", moved, spot.buffer(4, cap_style="square"))
    draw("out", other.buffer(4), final_damage="major-damage")
    draw("out", third.buffer(4), building_id=int(burnt), status="assessed")
    counts["destroyed"] -= 1
    for grade in ("minor-damage", "major-damage", "not-assessed"):
        counts[grade] += 1
    assert geodamage.Assessment("out").counts == counts
    for step in (
        lambda: geodamage.report("out"),
        lambda: geodamage.report("out", overwrite=True),
        lambda: assess(buildings=homes()),
        lambda: geodamage.update("out", flight("b.tif", smoke=True)),
    ):
        step()
        result = geodamage.Assessment("out")
        assert result.counts == counts and by_id(result).geometry[moved].contains(spot)
        assert by_id(result).damage[burnt] == "destroyed"
        assert reviews().verdict.tolist() == ["destroyed", "minor-damage", "major-damage"]
        assert_files_agree("out")


def test_a_layer_that_a_script_wrote_again_is_still_understood():
    table = assess().buildings
    judge("out", {2: "minor-damage"})
    edited = stored(Path("out"))
    edited.geometry = [shapely.MultiPolygon(shapely.get_parts(shape)) for shape in edited.geometry]
    drawn = gpd.GeoDataFrame(geometry=[open_ground(table)[0].buffer(4)], crs=table.crs)
    Path("out/buildings.gpkg").unlink()
    pd.concat([edited, drawn.assign(damage="destroyed")]).to_file("out/buildings.gpkg")
    clean = geodamage.infer("a.tif", tta=True, map=False).buildings
    again = assess(tta=True).buildings
    assert again.geometry[:-1].geom_equals(clean.geometry, align=False).all()
    assert reviews().verdict.tolist() == ["minor-damage", "destroyed"]


def test_a_verdict_follows_its_point_to_another_building_or_folder():
    table = by_id(assess(buildings=homes()))
    judge("out", {1: "minor-damage"})
    copied = reviews().iloc[0]
    place = table.geometry[2].centroid
    draw("out", place, "reviews.gpkg", **copied[["verdict", "building_id", "saved_for", "run"]])
    assert geodamage.Assessment("out").verdicts.verdict.dropna().index.tolist() == [0, 1]
    Path("other").mkdir()
    shutil.copy("out/reviews.gpkg", "other")
    other = geodamage.infer("a.tif", buildings=homes()[::-1], output="other", map=False)
    assert set(other.buildings.parcel[other.verdicts.verdict.notna()]) == set(table.parcel[[1, 2]])


def test_a_mistyped_grade_is_refused_and_kept(refused):
    assess(buildings=homes())
    edit("out", "UPDATE buildings SET final_damage = 'gone?' WHERE building_id = 2")
    assert "'gone?'" in refused("infer", "a.tif", "-o", "out", "--overwrite")
    assert stored(Path("out")).final_damage[1] == "gone?"


def test_edits_in_real_qgis(qgis_python):
    first = assess(buildings=homes())
    spot, other = open_ground(first.buildings, 2)
    judge("out", {2: "major-damage"})
    shapes = [point.buffer(4, cap_style="square").wkt for point in (spot, other)]
    environment = {"QT_QPA_PLATFORM": "offscreen", "HOME": str(Path.cwd())}
    subprocess.run(
        [qgis_python, ROOT / "tests/qgis_edit.py", "out", *shapes], check=True, env=environment
    )
    geodamage.update("out", flight("b.tif"))
    result = assess(buildings=homes())
    table = by_id(result)
    assert len(table) == len(first.buildings) + 1 and len(reviews()) == 3
    assert table.final_damage.iloc[[0, 1, -1]].tolist() == [
        "minor-damage",
        "major-damage",
        "destroyed",
    ]
    assert table.geometry[2].contains(spot) and table.geometry.iloc[-1].contains(other)
    assert table.visited.dropna().astype(str).to_dict() == {1: "2024-09-20"}
    assert len(pyogrio.read_dataframe("out/buildings.gpkg", layer="roadblocks")) == 1
    styles = pyogrio.read_dataframe("out/buildings.gpkg", layer="layer_styles")
    assert styles.styleName[styles.useAsDefault].tolist() == ["mine"]
    assert Path("out/project-2.qgz").exists()
    assert_files_agree("out")


@pytest.mark.parametrize("folder", ["reviewed", "adapted"])
def test_an_assessment_of_the_release_lives_on(folder):
    with tarfile.open(ROOT / "tests/released/format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    Path(folder, "report.html").write_text("<div>assessed from overhead imagery by geodamage 0.1.0")
    old = geodamage.Assessment(folder)
    before, judged = old.buildings, old.verdicts.verdict.dropna()
    result = geodamage.update(folder, shutil.copy("after.tif", "later.tif"))
    assert result.verdicts.verdict.dropna().equals(judged) and result.verdicts.lost == 0
    kept = result.buildings.iloc[: len(before)]
    assert kept.building_id.equals(before.building_id) and kept.geometry.equals(before.geometry)
    assert set(result.history.run) == {1, 2} and not Path(folder, "buildings.csv").exists()
    assert json.loads(Path(folder, "run.json").read_text())["format"] == 2
    given = "homes.gpkg" if folder == "adapted" else None
    again = geodamage.infer(
        "after.tif", pre="before.tif", buildings=given, output=folder, overwrite=True, map=False
    )
    first, second = paired(before, again.buildings)
    assert len(first) >= 0.9 * len(before) and first.building_id.equals(second.building_id)
    assert again.buildings.columns.tolist() == list(dict.fromkeys(again.buildings.columns))
    assert not again.buildings.columns.str.endswith(("_input", "_earlier")).any()
    assert_files_agree(folder)


def test_a_verdict_that_the_release_had_misplaced_is_not_counted():
    """The release's verdicts have ids from runs whose numbering is gone."""
    table = assess(buildings=homes().set_geometry(homes().centroid)).buildings
    old = {"reviewed_at": "2020-01-01T00:00:00+00:00", "added": False}
    beside = shapely.affinity.translate(table.geometry[0], 3)
    draw("out", beside, "reviews.gpkg", verdict="not-a-building", building_id=1, **old)
    draw("out", open_ground(table)[0], "reviews.gpkg", verdict="destroyed", building_id=2, **old)
    draw("out", table.geometry[3], "reviews.gpkg", verdict="minor-damage", building_id=9, **old)
    result = geodamage.Assessment("out")
    assert result.verdicts.verdict.dropna().to_dict() == {3: "minor-damage"}
    assert result.verdicts.lost == 2 and len(result.buildings) == len(table)


@for_all(strategies.integers(0, 999), strategies.floats(-8, 8), strategies.floats(-8, 8))
def test_shifted_outlines_never_take_a_neighbours_id(seed, east, north):
    random = np.random.default_rng(seed)
    corners = np.indices((6, 5)).reshape(2, -1).T * 22 + random.uniform(0, 6, (30, 2))
    old = shapely.box(*corners.T, *(corners + random.uniform(7, 13, (30, 2))).T)
    kept = random.permutation(30)[:22]
    new = identity.moved(old[kept], np.array([east, north]))
    no_keys = np.zeros(30, np.uint64)
    earlier, later = identity.same_places(old, new, no_keys, no_keys[:22], may_shift=True)
    assert len(later) == 22 and np.array_equal(kept[later], earlier)
