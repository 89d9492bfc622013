"""Opens the outputs in real QGIS, in whichever Python has its bindings."""

import json
import os
import shutil
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import AFTER, BEFORE, OUTLINES, POINTS, at, layer, read, save
from PIL import Image

import geodamage
from geodamage.formats import styles
from geodamage.formats.print_layout import PrintLayout
from geodamage.formats.qgis import ProjectLayer, write_project
from geodamage.palette import GRADE_COLOURS, GRADES, rgb


@pytest.fixture(scope="session")
def qgis(qgis_python):
    def qgis(path):
        command = [qgis_python, Path(__file__).with_name("qgis_probe.py"), path, "qgis.png"]
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env={**os.environ, "QT_QPA_PLATFORM": "offscreen"},
        )
        assert done.stdout, done.stderr
        assert "may only be partially supported" not in done.stderr
        return json.loads(done.stdout), np.asarray(Image.open("qgis.png").convert("RGB")).astype(
            int
        )

    return qgis


def nearest_grade(colours):
    return [
        GRADES[i]
        for i in np.linalg.norm(
            colours[:, None] - np.array([rgb(c) for c in GRADE_COLOURS]), axis=2
        ).argmin(axis=1)
    ]


def test_a_moved_project_shows_buildings_by_grade_over_the_imagery(qgis, tmp_path):
    (tmp_path / "job").mkdir()
    after, before = (shutil.copy(path, tmp_path / "job") for path in (AFTER, BEFORE))
    table = geodamage.infer(after, pre=before, output="job/out", map=False).buildings
    os.rename("job", "elsewhere")
    layers, picture = qgis("elsewhere/out/project.qgz")
    assert list(layers) == [
        "Imagery coverage",
        "Reviews",
        "Buildings",
        "Footprints mask",
        "Damage mask",
        "After: after.tif",
        "Before: before.tif",
    ]
    assert all(facts["valid"] and facts["crs"] == "EPSG:32610" for facts in layers.values())
    assert layers["Damage mask"]["legend"][1:5] == list(GRADES)
    table = table[(table.area_m2 > 100) & (table.status == "assessed")]
    cols, rows = (
        np.array([~at(0, 0) @ p.coords[0] for p in table.representative_point()]).astype(int).T
    )
    assert nearest_grade(picture[rows, cols]) == table.damage.tolist()
    assert np.median(np.abs(picture - read(AFTER).transpose(1, 2, 0))) <= 1


@pytest.mark.parametrize("buildings", [OUTLINES, POINTS])
def test_files_dragged_in_bring_their_style(qgis, buildings):
    folder = geodamage.infer(AFTER, buildings=buildings, map=False).folder
    layers, picture = qgis(folder / "buildings.gpkg")
    assert layers["buildings"]["legend"][:5] == [
        "No damage",
        "Minor damage",
        "Major damage",
        "Destroyed",
        "Not assessed",
    ]
    for colour in (GRADE_COLOURS[0], GRADE_COLOURS[3]):
        assert (np.abs(picture - rgb(colour)).max(axis=2) < 12).sum() > 300
    assert qgis(folder / "damage.tif")[0]["damage"]["legend"][:6] == [
        "no building",
        *GRADES,
        "not-assessed",
    ]
    assert sqlite3.connect(folder / "buildings.gpkg").execute("PRAGMA user_version").fetchone() == (
        10200,
    )


@pytest.mark.parametrize("crs", ["EPSG:32610", "EPSG:4326"])
def test_the_print_layout_counts_buildings_and_keeps_text_as_text(qgis, given, crs):
    buildings = given.buildings.to_crs(crs)
    buildings.loc[0, "final_damage"] = "not-a-building"
    buildings.to_file("buildings.gpkg", VERSION="1.2")
    style = styles.buildings_style(buildings.geometry.to_numpy(), "damage", GRADES, GRADE_COLOURS)
    shown = ProjectLayer("Buildings", "buildings.gpkg|layername=buildings", crs, style)
    words = PrintLayout("[% 1 + 1 %] <b>Río", "Today", "Buildings", ["A note."], ["By us."])
    write_project(Path("project.qgz"), [shown], crs, buildings.total_bounds, words)
    qgis("project.qgz")
    page = json.loads(Path("layout.json").read_text())
    assert page["labels"]["title"] == words.title and page["labels"]["credits"] == "By us."
    counts = dict(
        zip(*(page["labels"][name].splitlines() for name in ("classes", "counts")), strict=True)
    )
    assert counts["Destroyed"] == str((buildings.final_damage == "destroyed").sum())
    assert counts["All buildings"] == str(len(buildings) - 1)
    assert page["legend"] == ["Buildings"] and 50 <= page["metres_on_bar"] <= 200


def test_many_tiles_open_as_one_layer(qgis, tmp_path):
    data = read(AFTER)
    for row, col in np.ndindex(4, 4):
        save(
            tmp_path / f"in/{row}{col}.tif",
            data[:, row * 160 : row * 160 + 170, col * 225 : col * 225 + 235],
            at(col * 225, row * 160),
        )
    layers, picture = qgis(
        geodamage.infer("in", buildings=layer([shapely.box(9, 9, 20, 20)]), map=False).folder
        / "project.qgz"
    )
    assert layers["After: 16 tiles"]["valid"]
    assert np.median(np.abs(picture - data.transpose(1, 2, 0))) <= 1


def test_buildings_lie_on_their_photo(qgis, tmp_path):
    result = geodamage.infer(
        save(tmp_path / "a.png", read(AFTER), None, None, driver="PNG"), gsd=0.5, map=False
    )
    picture, table = (
        qgis(result.folder / "project.qgz")[1],
        result.buildings.query("area_m2 > 100 and status == 'assessed'"),
    )
    cols, rows = shapely.get_coordinates(table.representative_point()).astype(int).T
    assert nearest_grade(picture[rows, cols]) == table.damage.tolist()
    assert np.median(np.abs(picture - read(AFTER).transpose(1, 2, 0))) <= 1
