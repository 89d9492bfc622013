"""Gives the selected buildings of an assessment a person's verdict."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qgis import core

from .open_layers import assessment_of, file_of, redraw

KEYS = {
    "no-damage": "1",
    "minor-damage": "2",
    "major-damage": "3",
    "destroyed": "4",
    "not-a-building": "N",
}


class Refusal(Exception):
    """A verdict cannot be given. The message says why, and what to do."""


def takes_verdicts(layer: core.QgsMapLayer | None) -> bool:
    """Tell whether a layer is the buildings of an assessment."""
    return (
        isinstance(layer, core.QgsVectorLayer)
        and assessment_of(layer) is not None
        and file_of(layer).name == "buildings.gpkg"
        and "final_damage" in layer.fields().names()
    )


@dataclass(frozen=True)
class Given:
    """Verdicts that were saved, with what is needed to take them back."""

    folder: Path
    layer_id: str
    review_rows: list[int]
    earlier_grades: dict[int, str]

    def undo(self) -> None:
        layer = core.QgsProject.instance().mapLayer(self.layer_id)
        if layer is None:
            raise Refusal("The layer has been closed; delete the points in reviews.gpkg instead.")
        with _editing(layer):
            _set_grades(layer, self.earlier_grades)
        with _editing(_reviews(self.folder)) as reviews:
            reviews.deleteFeatures(self.review_rows)
        layer.selectByIds(list(self.earlier_grades))
        redraw(self.folder)


def give(layer: core.QgsVectorLayer, verdict: str) -> Given:
    """Save a point in `reviews.gpkg` for each selected building, and show its new grade."""
    folder = assessment_of(layer)
    if json.loads((folder / "run.json").read_bytes())["task"] != "damage":
        raise Refusal("This assessment has no damage grades, so it takes no verdicts.")
    buildings = [feature for feature in layer.selectedFeatures() if feature.hasGeometry()]
    if not buildings:
        raise Refusal("No building is selected. Select some on the map, and press the key again.")
    rows: list[int] = []
    with _editing(layer):
        # The points are the lasting record, so they are saved first.
        with _editing(_reviews(folder)) as reviews:
            reviews.committedFeaturesAdded.connect(lambda _, new: rows.extend(f.id() for f in new))
            reviews.addFeatures([_point(each, verdict, layer, reviews) for each in buildings])
        _set_grades(layer, {building.id(): verdict for building in buildings})
    layer.removeSelection()  # Its highlight would hide the new colour.
    redraw(folder)
    return Given(folder, layer.id(), rows, {each.id(): each["final_damage"] for each in buildings})


def _reviews(folder: Path) -> core.QgsVectorLayer:
    return core.QgsVectorLayer(f"{folder / 'reviews.gpkg'}|layername=reviews", "reviews.gpkg")


@contextmanager
def _editing(layer: core.QgsVectorLayer) -> Iterator[core.QgsVectorLayer]:
    """Save the changes that the block makes to a layer, or none of them."""
    if layer.isEditable():
        raise Refusal(
            f"The layer '{layer.name()}' is being edited; save it and stop editing first."
        )
    if not layer.startEditing():
        raise Refusal(f"{layer.name()} cannot be changed; check that you may write to its folder.")
    try:
        yield layer
        if not layer.commitChanges():
            raise Refusal(f"{layer.name()} cannot be saved: {' '.join(layer.commitErrors())}")
    finally:
        layer.rollBack()


def _set_grades(layer: core.QgsVectorLayer, grades: dict[int, str]) -> None:
    column = layer.fields().indexOf("final_damage")
    for row, grade in grades.items():
        layer.changeAttributeValue(row, column, grade)


def _point(
    building: core.QgsFeature,
    verdict: str,
    buildings: core.QgsVectorLayer,
    reviews: core.QgsVectorLayer,
) -> core.QgsFeature:
    place = building.geometry().makeValid().pointOnSurface()
    if buildings.crs().isValid() and reviews.crs().isValid():
        project = core.QgsProject.instance()
        place.transform(core.QgsCoordinateTransform(buildings.crs(), reviews.crs(), project))
    values = {
        "verdict": verdict,
        "building_id": building["building_id"],
        "reviewed_at": dt.datetime.now(dt.timezone.utc).isoformat(timespec="seconds"),
        "reviewer": core.QgsApplication.userFullName(),
    }
    point = core.QgsFeature(reviews.fields())
    point.setGeometry(place)
    for name in values.keys() & reviews.fields().names():
        point[name] = values[name]
    return point
