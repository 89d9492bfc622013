import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from helpers import OUTLINES, POINTS, at, save
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

import geodamage
from geodamage.evaluation import metrics


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(30, 300))
def test_scores_equal_scikit_learns(seed, classes, count):
    rng = np.random.default_rng(seed)
    truth = np.concatenate([np.arange(classes), rng.integers(classes, size=count)])
    chances = rng.integers(1, 5, (len(truth), classes)) + 2 * np.eye(classes)[truth]
    chances /= chances.sum(axis=1, keepdims=True)
    called = chances.argmax(axis=1)
    matrix = metrics.confusion(truth, called, classes)
    assert np.array_equal(matrix, reference.confusion_matrix(truth, called))
    scores, macro = (
        metrics.summary(matrix, background=True),
        {"average": "macro", "zero_division": 0},
    )
    assert [scores[k] for k in ("macro_precision", "macro_recall", "macro_f1")] == pytest.approx(
        reference.precision_recall_fscore_support(truth, called, **macro)[:3]
    )
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(truth, called))
    assert scores["mean_iou"] == pytest.approx(reference.jaccard_score(truth, called, **macro))
    assert scores["mean_iou_without_background"] == pytest.approx(
        reference.jaccard_score(truth, called, labels=range(1, classes), **macro)
    )
    assert metrics.auc(truth, chances) == pytest.approx(
        reference.roc_auc_score(np.eye(classes)[truth], chances)
    )


def test_calibration_error():
    chances = np.array([[0.95, 0.05]] * 10 + [[0.35, 0.65]] * 10)
    truth = np.array([0] * 7 + [1] * 3 + [1] * 8 + [0] * 2)
    assert metrics.calibration_error(truth, chances) == pytest.approx((0.25 + 0.15) / 2)


def test_xview2():
    matrix = np.diag([100, 10, 10, 10, 10])
    matrix[0, 1], matrix[4, 0] = 10, 10
    assert metrics.xview2(matrix) == pytest.approx(0.3 * 0.8 + 0.7 * 4 / (3 + 1.5), abs=1e-5)


def test_intervals_resample_whole_places():
    places = [np.ones(500), np.zeros(500)] * 3
    low, high = metrics.bootstrap(places, lambda parts: {"mean": np.concatenate(parts).mean()})[
        "mean"
    ]
    assert low < 0.2 and high > 0.8


@pytest.mark.parametrize(
    "text",
    [
        None,
        "8,2\n1,9\n",
        ",dry,wet\ndry,8,2\nwet,1,9\n",
        ",wet,dry,\ndry,2,8,\nwet,9,1,\n",
        "dry;wet\r\n8;2\r\n1;9\r\n",
        "\ufeffdry,8,2\n\nwet,1,9\n",
    ],
)
def test_a_saved_matrix(text):
    path = Path("m.npy" if text is None else "m.csv")
    np.save(path, [[8, 2], [1, 9]]) if text is None else path.write_bytes(text.encode())
    assert geodamage.evaluate(path).scores["matrix"]["accuracy"] == 0.85
    found = json.loads(Path("m-evaluation/evaluation.json").read_text())["sections"]["matrix"]
    assert found["confusion"] == [[8, 2], [1, 9]] and found["majority_baseline"]["accuracy"] == 0.5
    assert found["classes"] == (["dry", "wet"] if "dry" in (text or "") else ["0", "1"])
    assert geodamage.evaluate("m-evaluation/evaluation.json").scores["matrix"]["accuracy"] == 0.85


def test_a_mask_against_a_mask_on_another_grid(tmp_path, refused):
    truth = np.random.default_rng(0).integers(3, size=(1, 60, 80)).astype("uint8")
    found = truth[:, 10:, 20:].copy()
    found[:, :10], found[:, -5:] = 1, 255
    files = (
        save(tmp_path / "found.tif", found, at(20, 10), nodata=255),
        save(tmp_path / "truth.tif", truth, nodata=0),
    )
    (section,) = geodamage.evaluate(*files).sections
    assert np.array_equal(
        section.total.matrix,
        reference.confusion_matrix(truth[0, 10:55, 20:].ravel(), found[0, :45].ravel()),
    )
    assert "no valid pixel in common" in refused(
        "evaluate", files[0], save(tmp_path / "far.tif", truth, at(999, 0)), "-o", "new"
    )


def test_an_assessment_against_field_truth(given, run, visit):
    truth = gpd.read_file(OUTLINES).to_crs(32610).assign(grade=given.buildings.damage)
    truth.loc[:2, "geometry"] = truth.geometry[:3].translate(0, -16)
    truth.loc[10, "grade"] = "major-damage"
    truth.drop([5, 6]).to_file("truth.gpkg")
    printed = run("evaluate", given.folder, "truth.gpkg", "-o", "out")
    found, count = (
        json.loads(Path("out/evaluation.json").read_text())["sections"]["buildings"],
        len(truth),
    )
    assert found["counts"] == {
        "matched": count - 5,
        "missed": 3,
        "invented": 5,
        "matched but not assessed": 0,
    }
    assert found["scores"]["accuracy"] == pytest.approx(1 - 1 / (count - 5)) and "xView2" in printed
    assert found["scores"]["building_f1"] == pytest.approx((count - 5) / (count - 1))
    assert visit(Path("out/evaluation.html")).locator("img").count() == 3


def test_dins_points_are_matched_to_outlines(detected):
    points = gpd.read_file(OUTLINES).to_crs(32610).query("grade == 'destroyed'")
    dins = gpd.GeoDataFrame(
        {"* Damage": ["Destroyed (>50%)"] * len(points)},
        geometry=points.centroid.translate(2, 2).to_numpy(),
        crs=32610,
    )
    result = geodamage.evaluate(detected, dins)
    assert (
        result.scores["buildings"]["destroyed_recall"] > 0.9 and "no undamaged" in result.notes[0]
    )
    assert (
        geodamage.evaluate(detected, POINTS, overwrite=True).scores["buildings"]["building_recall"]
        > 0.95
    )
