import json
from pathlib import Path

import numpy as np
import pytest
from helpers import at, save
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


def test_a_grade_that_the_truth_lacks_is_left_out_of_the_xview2_score():
    assert metrics.xview2(np.diag([100, 10, 0, 0, 10])) == pytest.approx(1, abs=1e-5)
    never_found = np.diag([100, 10, 0, 0, 10])
    never_found[2, 1] = 10
    assert metrics.xview2(never_found) == pytest.approx(0.3, abs=1e-5)


def test_a_notebook_shows_short_tables_in_which_names_stay_text():
    Path("m.csv").write_text(",<b>dry,wet,mud\n<b>dry,8,2,0\nwet,1,9,0\nmud,0,0,0\n")
    result = geodamage.evaluate("m.csv")
    rows = [line.split() for line in repr(result).splitlines()]
    assert ["<b>dry", "0.889", "0.800", "0.842", "10"] in rows
    assert ["mud", "n/a", "n/a", "n/a", "0"] in rows
    page = result._repr_html_()
    assert "&lt;b&gt;dry" in page and "<b>dry" not in page and page.count("<table") == 2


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
        "true,dry,wet,All\ndry,8,2,10\nwet,1,9,10\nAll,9,11,20\n",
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
