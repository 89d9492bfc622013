"""An assessment against field truth, and explanations of its grades."""

import json
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
from helpers import OUTLINES, POINTS

import geodamage
from geodamage.errors import LayerError
from geodamage.evaluation import field_truth
from geodamage.evaluation.truth_labels import read_truth_labels


@pytest.fixture
def perfect(given):
    """Truth that agrees with the assessment on every building that it assessed."""
    assessed = given.buildings[given.buildings.damage.notna()]
    return gpd.GeoDataFrame({"grade": assessed.damage}, geometry=assessed.geometry)


def compare(assessment, truth, census=None):
    model = assessment.record.models["damage"]
    labels = read_truth_labels(truth, "truth", None, "damage", model)
    return field_truth.compare(assessment, "damage", truth.geometry.to_numpy(), labels, census)


def test_it_leads_with_the_destroyed_buildings_and_shows_its_errors(given, perfect, run, visit):
    destroyed = perfect.index[perfect.grade == "destroyed"]
    intact = perfect.index[perfect.grade != "destroyed"]
    truth = perfect.copy()
    truth.loc[destroyed[:3], "geometry"] = truth.geometry[destroyed[:3]].translate(0, -12)
    truth.loc[intact[0], "grade"] = "destroyed"
    truth.drop(intact[1:3]).to_file("truth.gpkg")

    printed = run("evaluate", given.folder, "truth.gpkg", "-o", "out")
    assert printed.startswith(
        f"Destroyed buildings found: {len(destroyed) - 3} of {len(destroyed) + 1} "
    )
    for words in ("3 never detected", "1 given another", "Precision", "verdicts are not scored"):
        assert words in printed
    found = json.loads(Path("out/evaluation.json").read_text())["sections"]["buildings"]
    matched = len(perfect) - 5
    invented = len(given.buildings) - matched
    assert found["counts"] == {
        "matched": matched,
        "missed": 3,
        "invented": invented,
        "matched but not assessed": 0,
    }
    assert found["scores"]["accuracy"] == pytest.approx(1 - 1 / matched)
    assert found["scores"]["building_f1"] == pytest.approx(
        2 * matched / (2 * matched + 3 + invented)
    )

    errors = gpd.read_file("out/errors.gpkg", layer="errors")
    assert errors.error.value_counts().to_dict() == {
        "not-in-truth": invented,
        "never-detected": 3,
        "wrong-class": 1,
    }
    (wrong,) = errors[errors.error == "wrong-class"].itertuples()
    assert wrong.building_id == given.buildings.building_id[intact[0]]
    assert wrong.geometry.within(perfect.geometry[intact[0]])
    captions = visit(Path("out/evaluation.html")).locator("figcaption").all_inner_texts()
    for words in ("True label: destroyed", "never detected", "Before: before.tif", "After: after"):
        assert words in captions[0]


def test_a_perfect_fire_assessment_scores_one(given, perfect):
    fire = perfect.assign(grade=perfect.grade.where(perfect.grade.isin(["no-damage", "destroyed"])))
    comparison = compare(given, fire)
    assert comparison.section.scores["xview2"] == pytest.approx(1, abs=0.01)
    assert comparison.section.by_class()["minor-damage"]["f1"] is None
    assert "leaves out minor-damage and major-damage" in comparison.section.remarks()[-1]


def test_buildings_that_a_field_sample_did_not_visit_are_not_errors(given, perfect):
    sample = compare(given, perfect.iloc[::4])
    assert sample.errors.empty and "taken as a sample" in sample.notes[-1]
    assert sample.section.scores["destroyed_precision"] == 1
    assert not {"building_precision", "xview2"} & set(sample.section.scores)
    assert compare(given, perfect.iloc[::4], census=True).section.scores["building_precision"] < 0.3


def test_verdicts_are_not_scored(given, perfect, copy_of):
    folder = copy_of(given)
    verdicts = gpd.GeoDataFrame(geometry=perfect.centroid.array[:1])
    verdicts["verdict"] = "destroyed" if perfect.grade.iloc[0] != "destroyed" else "no-damage"
    verdicts.to_file(folder / "reviews.gpkg", layer="reviews", mode="a")
    reviewed = geodamage.Assessment(folder)
    assert reviewed.counts != given.counts
    assert compare(reviewed, perfect).section.scores["accuracy"] == 1


def test_dins_points_are_matched_to_outlines(detected):
    outlines = gpd.read_file(OUTLINES).to_crs(32610).query("grade == 'destroyed'")
    dins = gpd.GeoDataFrame(
        {"* Damage": ["Destroyed (>50%)"] * len(outlines)},
        geometry=outlines.centroid.translate(2, 2).to_numpy(),
        crs=32610,
    )
    comparison = compare(detected, dins)
    assert comparison.section.scores["destroyed_recall"] > 0.9
    assert "no undamaged" in comparison.notes[0]


def test_the_column_of_a_users_own_model_is_scored(given, copy_of, refused):
    folder = copy_of(given)
    record = json.loads((folder / "run.json").read_text())
    classes = ["damaged", "undamaged"]
    record["models"]["burn"] = {
        **record["models"].pop("damage"),
        "classes": classes,
        "building_classes": classes,
        "colours": ["#ff0000", "#0000ff"],
    }
    record["task"] = "burn"
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "damage.tif").rename(folder / "burn.tif")
    burnt = given.buildings.grade != "no-damage"
    burn = burnt.map({True: "damaged", False: "undamaged"})
    burn[burnt.idxmax()] = "undamaged"
    table = given.buildings.assign(burn=burn, burn_confidence=0.9)
    table.to_file(folder / "buildings.gpkg", layer="buildings")

    result = geodamage.evaluate(folder, POINTS)
    assert result.summary().startswith(
        f"Damaged buildings found: {burnt.sum() - 1} of {burnt.sum()}"
    )
    assert result.errors[["truth", "predicted"]].values.tolist() == [["damaged", "undamaged"]]
    assert "use one of: burn" in refused("evaluate", folder, POINTS, "--task", "type", "-o", "new")


def test_classes_that_are_no_damage_scale_are_matched_by_name(given):
    damage = given.record.models["damage"]
    types = replace(damage, building_classes=["Home", "shed"])
    frame = pd.DataFrame({"note": ["a", "b", "c"], "use": ["SHED", None, " home"]})
    assert read_truth_labels(frame, "t", None, "type", types).labels.tolist() == [1, -1, 0]
    with pytest.raises(LayerError, match="not classes of type"):
        read_truth_labels(frame, "t", "note", "type", types)

    flood = replace(damage, building_classes=["wet-roof", "dry-roof"], flooded_classes=["wet-roof"])
    truth = read_truth_labels(pd.DataFrame({"wet": [True, False]}), "t", "wet", "flood", flood)
    assert truth.labels.tolist() == [truth.of_model["wet-roof"], truth.of_model["dry-roof"]]


def test_explain_says_when_the_model_that_made_the_map_was_replaced(given, copy_of, monkeypatch):
    folder = copy_of(given)
    record = json.loads((folder / "run.json").read_text())
    record["models"]["damage"]["sha256"] = "0" * 64
    (folder / "run.json").write_text(json.dumps(record))
    written = []
    monkeypatch.setattr(
        "PIL.ImageDraw.ImageDraw.text", lambda _, at, text, *a: written.append(text)
    )
    row = given.buildings.query("status == 'assessed'").iloc[0]
    geodamage.explain(folder, ids=[row.building_id], label_field="grade")
    sheet = " ".join(written)
    assert "no longer installed" in sheet
    assert f"On the map: {row.damage}. True label: {row.grade}." in sheet
    assert "Before: before.tif" in sheet and "After: after.tif" in sheet
