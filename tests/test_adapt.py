import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from helpers import AFTER, BEFORE, OUTLINES, stored

import geodamage
from geodamage.grading.adaptation import clearly_helps
from geodamage.pages.review_state import Desk


@pytest.fixture
def local_habit():
    """Inspectors here call a burnt home major damage, which the bundled model does not."""
    truth = gpd.read_file(OUTLINES)
    return truth.assign(grade=truth.grade.replace("destroyed", "major-damage"))


def test_labels_change_the_grades_of_unlabelled_buildings(given, copy_of, local_habit):
    folder = copy_of(given)
    Desk(geodamage.Assessment(folder)).judge(1, "minor-damage", "doubtful")
    result = geodamage.adapt(folder, labels=local_habit.iloc[np.arange(len(local_habit)) % 3 > 0])
    assert (
        result.after["macro_f1"] > result.before["macro_f1"] + 0.2
        and "Graded again" in result.summary()
    )
    table = stored(folder)
    assert (table.damage == local_habit.grade)[::3].mean() > 0.85 and table.final_damage[
        1
    ] == "minor-damage"
    assert table.parcel.tolist() == local_habit.parcel.tolist()
    with rasterio.open(folder / "damage.tif") as mask:
        values = [
            value for (value,) in mask.sample(shapely.get_coordinates(table.representative_point()))
        ]
    assert (np.array(values) == 3).tolist() == (table.damage == "major-damage").tolist()
    again = geodamage.infer(
        AFTER, pre=BEFORE, buildings=OUTLINES, model=result.model, map=False
    ).buildings
    assert again.p_major_damage.to_numpy() == pytest.approx(
        table.p_major_damage.to_numpy(), abs=0.01
    )


def test_labels_that_do_not_help_change_nothing(given, copy_of, run):
    folder = copy_of(given)
    desk = Desk(geodamage.Assessment(folder))
    for row in range(0, 70, 2):
        desk.judge(row, given.buildings.damage[row], "sample")
    assert "first grades are kept" in run("adapt", folder)
    assert (
        stored(folder).confidence.equals(given.buildings.confidence)
        and not (folder / "adapted.safetensors").exists()
    )


@pytest.mark.parametrize(
    ("mended", "broken", "helps"), [(1, 0, False), (4, 3, False), (6, 0, True)]
)
def test_a_gain_that_could_be_luck_is_not_taken(mended, broken, helps):
    truth = np.arange(30) % 2
    before, after = truth.copy(), truth.copy()
    before[:mended] ^= 1
    after[mended : mended + broken] ^= 1
    assert clearly_helps(*(np.eye(4, dtype=bool)[g] for g in (before, after, truth))) == helps


def test_one_sided_or_few_labels_are_refused(given, copy_of, refused):
    folder = copy_of(given)
    gpd.read_file(OUTLINES).query("grade == 'destroyed'").to_file("lost.gpkg")
    assert "No building is undamaged" in refused("adapt", folder, "--labels", "lost.gpkg")
    assert "at least 10" in refused("adapt", folder)
