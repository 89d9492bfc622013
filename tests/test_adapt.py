"""Learning from labels: `adapt`, and the learner under it."""

import shutil
import tarfile

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from helpers import AFTER, BEFORE, OUTLINES, ROOT, stored
from reviewing import Tab, serving

import geodamage
from geodamage.grading.adaptation import Learner
from geodamage.grading.labels import Labels, clearly_helps, scores


@pytest.fixture
def local_habit():
    """Inspectors here call a burnt home major damage, which the bundled model does not."""
    truth = gpd.read_file(OUTLINES)
    return truth.assign(grade=truth.grade.replace("destroyed", "major-damage"))


def test_labels_change_the_grades_of_unlabelled_buildings(given, copy_of, local_habit):
    folder = copy_of(given)
    with serving(folder) as server:
        tab = Tab(server.url)
        tab.judge([i for i in tab.next("teach", 100) if i["building_id"] == 2], "minor-damage")
    result = geodamage.adapt(folder, labels=local_habit.iloc[np.arange(len(local_habit)) % 3 > 0])
    assert result.after["macro_f1"] > result.before["macro_f1"] + 0.2
    assert "Graded again" in result.summary()
    table = stored(folder)
    assert (table.damage == local_habit.grade)[::3].mean() > 0.85
    assert table.final_damage[1] == "minor-damage"
    assert table.parcel.tolist() == local_habit.parcel.tolist()
    with rasterio.open(folder / "damage.tif") as mask:
        points = shapely.get_coordinates(table.representative_point())
        values = [value for (value,) in mask.sample(points)]
    assert (np.array(values) == 3).tolist() == (table.damage == "major-damage").tolist()
    again = geodamage.infer(AFTER, pre=BEFORE, buildings=OUTLINES, model=result.model, map=False)
    assert again.buildings.p_major_damage.to_numpy() == pytest.approx(
        table.p_major_damage.to_numpy(), abs=0.01
    )


def test_a_second_adapt_is_compared_fairly_and_each_can_be_undone(
    given, copy_of, local_habit, run, refused
):
    folder = copy_of(given)
    first = geodamage.adapt(folder, labels=local_habit[::2])
    adapted, model = stored(folder), first.model.read_bytes()
    same = geodamage.adapt(folder, labels=local_habit[::2])
    assert same.before == same.after == first.after and same.model is None
    assert "grades of the last adaptation are kept" in same.summary()
    milder = local_habit.assign(grade=local_habit.grade.replace("major-damage", "minor-damage"))
    assert geodamage.adapt(folder, labels=milder).model
    assert "are back" in run("adapt", folder, "--undo")
    assert stored(folder).confidence.equals(adapted.confidence)
    assert first.model.read_bytes() == model
    geodamage.adapt(folder, undo=True)
    assert stored(folder).confidence.equals(given.buildings.confidence)
    assert not list(folder.glob("adapted*"))
    assert geodamage.Assessment(folder).record.models == given.record.models
    assert "nothing to undo" in refused("adapt", folder, "--undo")


def test_no_imagery_is_read(tmp_path, local_habit):
    image = shutil.copy(AFTER, tmp_path)
    geodamage.infer(image, buildings=OUTLINES, output="out", map=False)
    (tmp_path / "after.tif").unlink()
    assert geodamage.adapt("out", labels=local_habit).model


@pytest.mark.parametrize("folder", ["reviewed", "adapted"])
def test_a_folder_from_the_release_gets_its_features_first(tmp_path, folder):
    with tarfile.open(ROOT / "tests/released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    first = geodamage.Assessment(folder).buildings
    models = {path: path.read_bytes() for path in (tmp_path / folder).glob("*.safetensors")}
    labels = first[first.damage.notna()][["damage", "geometry"]]
    labels["damage"] = np.where(labels.damage == "no-damage", "no-damage", "minor-damage")
    result = geodamage.adapt(folder, labels=labels)
    assert result.model and geodamage.load_model(result.model).card.network["adapted"]
    assert all(path.read_bytes() == content for path, content in models.items())
    geodamage.adapt(folder, undo=True)
    assert geodamage.Assessment(folder).buildings.damage.equals(first.damage)


def test_labels_that_do_not_help_change_nothing(given, copy_of, run):
    folder = copy_of(given)
    given.buildings[["damage", "geometry"]][::2].to_file("same.gpkg")
    assert "first grades are kept" in run("adapt", folder, "--labels", "same.gpkg")
    assert stored(folder).confidence.equals(given.buildings.confidence)
    assert not (folder / "adapted.safetensors").exists()


def test_a_field_of_a_layer_teaches_a_column(given, copy_of, run, refused):
    folder, survey = copy_of(given), gpd.read_file(OUTLINES)
    survey["Roof"] = np.where(survey.grade == "destroyed", "gone", "there")
    survey[::2].to_file("survey.gpkg")
    teach = ["adapt", folder, "--labels", "survey.gpkg", "--label-field", "roof", "--column"]
    assert "column status already" in refused(*teach, "status")
    assert "cannot name a column" in refused(*teach, "a; DROP")
    for _ in range(2):
        assert "roof and roof_confidence" in run(*teach, "roof")
    geodamage.infer(AFTER, buildings=OUTLINES, output=folder, overwrite=True, map=False)
    table = stored(folder)
    assert (table.roof == survey.Roof)[::2].all() and (table.roof == survey.Roof)[1::2].mean() > 0.9
    assert table.damage.equals(table.final_damage)


def test_one_sided_or_few_labels_are_refused(given, copy_of, refused):
    folder = copy_of(given)
    gpd.read_file(OUTLINES).query("grade == 'destroyed'").to_file("lost.gpkg")
    assert "No building is undamaged" in refused("adapt", folder, "--labels", "lost.gpkg")
    assert "at least 10" in refused("adapt", folder)


@pytest.mark.parametrize(
    ("mended", "broken", "helps"), [(1, 0, False), (4, 3, False), (6, 0, True)]
)
def test_a_gain_that_could_be_luck_is_not_taken(mended, broken, helps):
    truth = np.arange(30) % 2
    before, after = truth.copy(), truth.copy()
    before[:mended] ^= 1
    after[mended : mended + broken] ^= 1
    assert clearly_helps(*(np.eye(4, dtype=bool)[g] for g in (before, after, truth))) == helps


@pytest.mark.parametrize("seed", range(5))
def test_macro_f1_is_that_of_scikit_learn(seed):
    from sklearn.metrics import f1_score

    truth, called = np.random.default_rng(seed).integers(4, size=(2, 8))
    expected = f1_score(truth, called, labels=np.unique(truth), average="macro")
    found = scores(np.eye(4)[called], np.eye(4, dtype=bool)[truth])
    assert found["macro_f1"] == pytest.approx(expected)


def test_damaged_or_not_labels_allow_any_grade_of_damage():
    allowed = np.array([[1, 0, 0, 0], [0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 1]], bool)
    assert scores(np.eye(4)[[0, 1, 3, 0]], allowed)["accuracy"] == 0.75


def test_it_asks_about_doubtful_buildings_of_each_kind():
    kind, sure = np.arange(300) // 100, np.arange(300) % 2 == 0
    chances = np.where(sure[:, None], [0.97, 0.01, 0.01, 0.01], [0.4, 0.1, 0.1, 0.4])
    learner = Learner(np.eye(3)[kind], np.zeros((300, 2)), chances)
    rows = learner.most_telling(chances, np.array([1]), np.array([101]), 6)
    assert not sure[rows].any() and set(kind[rows]) == {0, 1, 2} and not {1, 101} & set(rows)


def test_neighbours_teach_what_the_features_cannot():
    """A flood covers the west, and the pictures do not show it."""
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 1500, (2000, 2))
    truth = np.where(positions[:, 0] < 700, 2, 0)
    learner = Learner(rng.normal(size=(2000, 20)), positions, np.full((2000, 4), 0.25))
    chances = learner.grade(Labels(np.arange(100), np.eye(4, dtype=bool)[truth[:100]]))
    assert (chances.argmax(axis=1) == truth)[100:].mean() > 0.85
