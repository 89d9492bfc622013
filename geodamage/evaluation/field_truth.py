"""Scores an assessment's buildings against field truth, which is what people found on the ground.

The truth is a census if it lists every building, and a sample if it lists only some. A sample
cannot show that a building of the assessment is not real, so those that it lacks are not scored.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from ..assessment.stored import StoredAssessment
from ..errors import DatasetError, LayerError
from ..geodesy import to_metres
from ..layers import usable
from ..layers.matching import match_buildings
from ..layers.places import places
from ..palette import CHANCE_COLUMNS, GRADES
from . import metrics
from .results import Section, Tally
from .truth_labels import TruthLabels

__all__ = ["ERRORS", "Comparison", "compare"]

ERRORS = {
    "never-detected": "#b0083c",
    "wrong-class": "#ee7f0e",
    "not-assessed": "#5a5a5a",
    "not-in-truth": "#2c9be0",
}
"""The kinds of error, each with its colour on a map."""
_FATES = {
    "never-detected": "never detected",
    "not-assessed": "not assessed",
    "wrong-class": "given another class",
}
_PLACE_M = 25.0
_CENSUS_SHARE = 0.75
_NOT_SCORED = ("outside", "no-geometry", "added", "no-structure")
_WITHOUT_IMAGERY = ("no-data", "too-coarse")
_NONE = -1


@dataclass
class Comparison:
    section: Section
    errors: gpd.GeoDataFrame
    """A row for each error, with the building's shape, the most serious first."""
    notes: list[str]


def compare(
    assessment: StoredAssessment,
    task: str,
    shapes: np.ndarray,
    truth: TruthLabels,
    census: bool | None,
) -> Comparison:
    """Score a task's column. `shapes` are the truth's, in the assessment's CRS."""
    shown = assessment.has_imagery(shapes)
    if not shown.any():
        raise LayerError(
            "Nothing in the truth lies on valid imagery; check that both are of the same place."
        )
    table = _paired(assessment, task, shapes, shown, truth)
    in_truth = table["truth_row"].notna()
    detected = table["building_id"].notna()
    if not (table["label"] >= 0).any():
        raise DatasetError("No row of the truth on the imagery has a label; check --label-field.")
    if not (in_truth & detected).any() and detected.any():
        raise DatasetError(
            "No building of the assessment matches one in the truth; check that they line up."
        )
    notes = []
    lacks_intact = truth.classes[0] in ("no-damage", "undamaged") and 0 not in table["label"].values
    if lacks_intact and not census:
        notes.append("The truth has no undamaged building, so false alarms cannot be measured.")
    if census is None:
        census = in_truth.sum() >= _CENSUS_SHARE * detected.sum() and not lacks_intact
    notes += _notes(table, truth, shown, census)
    if not census:
        table = table[in_truth]
    return Comparison(_section(table, truth, census), _errors(table, truth, assessment), notes)


def _chances(
    buildings: pd.DataFrame, task: str, called: np.ndarray, truth: TruthLabels
) -> np.ndarray | None:
    """Return each building's probability of each class, if the assessment's columns tell it."""
    chances = np.zeros((len(buildings), len(truth.classes)))
    if task == "damage":
        for grade, column in zip(GRADES, CHANCE_COLUMNS, strict=True):
            chances[:, truth.of_model[grade]] += buildings[column].to_numpy(float)
        return chances
    if sorted(truth.of_model.values()) == [0, 1] and len(truth.classes) == 2:
        sure = buildings[f"{task}_confidence"].to_numpy(float)
        chances[:, 1] = np.where(called == 1, sure, 1 - sure)
        chances[:, 0] = 1 - chances[:, 1]
        return chances
    return None


def _paired(
    assessment: StoredAssessment,
    task: str,
    shapes: np.ndarray,
    shown: np.ndarray,
    truth: TruthLabels,
) -> pd.DataFrame:
    """Return a row for each building that is in the truth, in the assessment, or in both."""
    buildings = assessment.buildings[~assessment.buildings["status"].isin(_NOT_SCORED)]
    outlines = usable(buildings.geometry.to_numpy())
    grid = assessment.grid
    true_m, found_m = to_metres([shapes[shown], outlines], grid.crs, grid.unit)
    called = np.array([truth.of_model.get(name, _NONE) for name in buildings[task].fillna("")], int)
    confidence = "confidence" if task == "damage" else f"{task}_confidence"
    found = pd.DataFrame(
        {
            "building_id": buildings["building_id"].astype("Int64").array,
            "status": buildings["status"].array,
            "called": called,
            "confidence": buildings[confidence].to_numpy(float),
            "found_shape": outlines,
            "found_m": found_m,
        }
    )
    chances = _chances(buildings, task, called, truth)
    if chances is not None:
        found["chances"] = list(chances)
    true = pd.DataFrame(
        {
            "truth_row": pd.array(np.flatnonzero(shown) + 1, "Int64"),
            "label": truth.labels[shown],
            "true_shape": shapes[shown],
            "true_m": true_m,
            "match": _NONE,
        }
    )
    of_truth, of_found = match_buildings(true_m, found_m)
    true.loc[of_truth, "match"] = of_found
    alone = found.drop(of_found)
    alone = alone[~alone["status"].isin(_WITHOUT_IMAGERY)]
    table = pd.concat([true.join(found, on="match"), alone], ignore_index=True)
    table[["label", "called"]] = table[["label", "called"]].fillna(_NONE).astype(int)
    return table


def _notes(table: pd.DataFrame, truth: TruthLabels, shown: np.ndarray, census: bool) -> list[str]:
    notes = ["These are the model's own answers. People's verdicts are not scored."]
    others = int(table["truth_row"].isna().sum())
    if others and census:
        notes.append(
            f"The truth is taken as a census, so buildings that it lacks ({others:,}) count as "
            "invented. If it lists only some buildings, pass --sample."
        )
    elif others:
        notes.append(
            f"The truth is taken as a sample, so buildings that it lacks ({others:,}) are not "
            "scored. If it lists every building, pass --census."
        )
    if not shown.all():
        note = f"Rows of the truth that lie off the imagery are left out: {(~shown).sum():,}"
        if truth.worst is not None:
            serious = (truth.labels[~shown] == truth.worst).sum()
            note += f", of which {serious:,} are {truth.classes[truth.worst]}"
        notes.append(f"{note}.")
    return notes


def _lead(table: pd.DataFrame, truth: TruthLabels) -> str:
    """Say how many of the buildings that matter most were found, and what became of the rest."""
    if truth.worst is None:
        subject = "Buildings given the right class"
        wanted = table[table["label"] >= 0]
    else:
        subject = f"{truth.classes[truth.worst].capitalize()} buildings found"
        wanted = table[table["label"] == truth.worst]
    if wanted.empty:
        return f"{subject}: n/a, because the truth has none."
    right = (wanted["called"] == wanted["label"]).sum()
    lead = f"{subject}: {right:,} of {len(wanted):,} ({right / len(wanted):.0%})."
    if right == len(wanted):
        return lead
    kinds = _kinds(wanted).value_counts()
    others = [f"{kinds[kind]:,} {words}" for kind, words in _FATES.items() if kind in kinds]
    return f"{lead} The others: {', '.join(others)}."


def _kinds(table: pd.DataFrame) -> pd.Series:
    """Return each row's kind of error, or an empty text if it has none."""
    labelled = table["label"] >= 0
    conditions = {
        "never-detected": table["building_id"].isna(),
        "not-in-truth": table["truth_row"].isna(),
        "not-assessed": labelled & (table["called"] == _NONE),
        "wrong-class": labelled & (table["called"] != table["label"]),
    }
    return pd.Series(np.select(list(conditions.values()), list(conditions), ""), table.index)


def _errors(
    table: pd.DataFrame, truth: TruthLabels, assessment: StoredAssessment
) -> gpd.GeoDataFrame:
    names = dict(enumerate(truth.classes))
    errors = gpd.GeoDataFrame(
        {
            "error": _kinds(table),
            "truth": table["label"].map(names).astype("string"),
            "predicted": table["called"].map(names).astype("string"),
            **table[["confidence", "status", "building_id", "truth_row"]],
        },
        geometry=list(table["found_shape"].fillna(table["true_shape"])),
        crs=assessment.crs,
    )
    ranks = table.assign(is_worst=table["label"] == truth.worst)
    order = ranks.sort_values(["is_worst", "confidence"], ascending=False, kind="stable").index
    errors = errors.loc[order]
    return errors[errors["error"] != ""].reset_index(drop=True)


def _areas(table: pd.DataFrame) -> np.ndarray:
    """Return the confusion, in square metres, of no building and the four grades."""
    known = table[table["label"] >= 0]
    graded = table[(table["called"] >= 0) & ~_is_unlabelled(table)]
    true = known["true_m"].to_numpy(object)
    found = graded["found_m"].to_numpy(object)
    labels = known["label"].to_numpy()
    called = graded["called"].to_numpy()
    matrix = np.zeros((5, 5))
    first, second = shapely.STRtree(found).query(true, "intersects")
    common = shapely.area(shapely.intersection(true[first], found[second]))
    np.add.at(matrix, (labels[first] + 1, called[second] + 1), common)
    matrix[1:, 0] = np.bincount(labels, shapely.area(true), 4) - matrix[1:, 1:].sum(axis=1)
    matrix[0, 1:] = np.bincount(called, shapely.area(found), 4) - matrix[1:, 1:].sum(axis=0)
    return matrix.clip(0)


def _is_unlabelled(table: pd.DataFrame) -> pd.Series:
    """Tell which rows the truth lists with no label, so that no answer there is wrong."""
    return table["truth_row"].notna() & (table["label"] == _NONE)


def _tally(table: pd.DataFrame, truth: TruthLabels, by_area: bool) -> Tally:
    """Count one place. `extra` holds three counts of buildings, three of the worst, then areas."""
    in_truth = table["truth_row"].notna()
    detected = table["building_id"].notna()
    is_worst = table["label"] == truth.worst
    called_worst = (table["called"] == truth.worst) & ~_is_unlabelled(table)
    groups = [in_truth & detected, in_truth, detected, is_worst & called_worst, is_worst]
    counts = [group.sum() for group in [*groups, called_worst]]
    areas = _areas(table) if by_area else np.zeros((5, 5))
    scored = table[(table["label"] >= 0) & (table["called"] >= 0)]
    labels = scored["label"].to_numpy()
    chances = None
    if "chances" in table:
        chances = np.array(scored["chances"].tolist()).reshape(-1, len(truth.classes))
    return Tally(
        metrics.confusion(labels, scored["called"].to_numpy(), len(truth.classes)),
        np.concatenate([counts, areas.ravel()]),
        labels,
        chances,
    )


def _detection(subject: str, right: float, actual: float, called: float) -> dict[str, float]:
    """Return recall, precision and F1. Each is NaN where there is nothing to measure it on."""
    return {
        f"{subject}_recall": right / actual if actual else math.nan,
        f"{subject}_precision": right / called if called else math.nan,
        f"{subject}_f1": 2 * right / (actual + called) if actual else math.nan,
    }


def _section(table: pd.DataFrame, truth: TruthLabels, census: bool) -> Section:
    shapes = table["true_m"].fillna(table["found_m"]).to_numpy(object)
    place = places(shapely.buffer(shapes, _PLACE_M, quad_segs=1))
    every_shape = pd.concat([table["true_m"], table["found_m"]]).dropna().to_numpy(object)
    by_area = census and tuple(truth.classes) == GRADES and bool(shapely.area(every_shape).all())

    def more(tally: Tally) -> dict[str, float]:
        scores: dict[str, float] = {}
        if truth.worst is not None:
            scores |= _detection(truth.classes[truth.worst], *tally.extra[3:6])
        scores |= _detection("building", *tally.extra[:3])
        if not census:
            scores |= {"building_precision": math.nan, "building_f1": math.nan}
        if by_area:
            scores["xview2"] = metrics.xview2(tally.extra[6:].reshape(5, 5))
        return scores

    kinds = _kinds(table)
    matched = table[table["truth_row"].notna() & table["building_id"].notna()]
    counts = {
        "matched": len(matched),
        "missed": int((kinds == "never-detected").sum()),
        "invented": int((kinds == "not-in-truth").sum()),
        "matched but not assessed": int((matched["called"] == _NONE).sum()),
    }
    if not census:
        del counts["invented"]
    tallies = [_tally(rows, truth, by_area) for _, rows in table.groupby(place)]
    return Section(
        "buildings", truth.classes, tallies, more=more, counts=counts, lead=_lead(table, truth)
    )
