"""A corner of the sample as a small incident, and what people do to its assessment."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from helpers import AFTER, BEFORE, OUTLINES, UTM, at, layer, read, save, stored

import geodamage
from geodamage.assessment.verdict_log import VerdictLog
from geodamage.formats.geopackage import database, insert_rows

GRADES = ["no-damage", "minor-damage", "major-damage", "destroyed"]
LEFT, TOP, WIDTH, HEIGHT = 256, 0, 448, 320


def flight(path, columns=(0, WIDTH), picture=AFTER, smoke=False, shift=(0, 0)):
    """Save some columns of the corner. A date in the file's name is its date."""
    start, stop = LEFT + columns[0], LEFT + columns[1]
    data = read(picture)[:, TOP : TOP + HEIGHT, start:stop]
    if smoke:
        data = (data * 0.02 + 225 * 0.98).astype("uint8")
    return save(Path(path), data, at(start + shift[0], TOP + shift[1]))


def earlier_image(path="before-2024-06-01.tif"):
    return flight(path, picture=BEFORE)


def part(start=0, stop=WIDTH):
    """Return some columns of the corner as a layer."""
    return layer([shapely.box(LEFT + start, TOP, LEFT + stop, TOP + HEIGHT)])


def homes():
    """Return the true outlines that lie wholly in the corner."""
    outlines = gpd.read_file(OUTLINES).to_crs(UTM)
    return outlines[outlines.within(part().geometry[0])].reset_index(drop=True)


def open_ground(table, count=1):
    """Return points of the corner that are far from every building, from left to right."""
    left, bottom, right, top = part().total_bounds
    xs, ys = np.meshgrid(np.arange(left + 10, right - 10, 24), np.arange(bottom + 10, top - 10, 24))
    points = shapely.points(xs.T.ravel(), ys.T.ravel())
    return points[shapely.distance(points, table.union_all()) > 12][:count]


def judge(folder, verdicts):
    """Give verdicts by building id, as the review page does."""
    return VerdictLog(geodamage.Assessment(folder)).save(list(verdicts), list(verdicts.values()))


def edit(folder, sql, *values, file="buildings.gpkg"):
    """Change a file as a GIS does."""
    with database(Path(folder, file)) as connection:
        connection.execute(sql, values)


def draw(folder, shape, file="buildings.gpkg", **values):
    with database(Path(folder, file)) as connection:
        insert_rows(connection, Path(file).stem, [values], [shape])


def move(folder, building_id, shape):
    """Give a building another outline."""
    draw(folder, shape)
    edit(
        folder,
        "UPDATE buildings SET geom = (SELECT geom FROM buildings ORDER BY fid DESC LIMIT 1) "
        "WHERE building_id = ?",
        int(building_id),
    )
    edit(folder, "DELETE FROM buildings WHERE fid = (SELECT max(fid) FROM buildings)")


def by_id(assessment):
    return assessment.buildings.set_index("building_id")


def _tally(grades):
    return {grade: int((grades == grade).sum()) for grade in GRADES}


def assert_files_agree(folder, derived=True):
    """Check the counts in every file. A verdict reaches `derived` ones with the next command."""
    folder, assessment = Path(folder), geodamage.Assessment(folder)
    counts = {grade: assessment.counts[grade] for grade in GRADES}
    table = stored(folder)
    assert table.building_id.is_unique and table.building_id.dtype.kind == "i"
    assert table.building_id.tolist() == assessment.buildings.building_id.tolist()
    assert _tally(table.final_damage) == counts
    assert table.needs_review.tolist() == assessment.buildings.needs_review.tolist()
    with closing(sqlite3.connect(folder / "buildings.gpkg")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    if not derived:
        return
    assert json.loads((folder / "run.json").read_text())["counts"]["damage"] == assessment.counts
    if (folder / "buildings.csv").exists():
        assert _tally(pd.read_csv(folder / "buildings.csv").final_damage) == counts
    for entry in assessment.record.derived:
        assert entry.grades == assessment.grades_digest or not (folder / entry.path).exists()
    listed = {entry.path for entry in assessment.record.derived}
    assert {name for name in ("map.html", "report.html") if (folder / name).exists()} <= listed
    if assessment.parcels is not None:
        lots = gpd.read_file(folder / "parcels.gpkg", layer="parcels")
        main = table.set_index("building_id").final_damage.reindex(lots.main_building_id)
        assert lots.final_damage.fillna("").tolist() == main.fillna("").tolist()
