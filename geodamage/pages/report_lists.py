"""The buildings that a report names one by one: the destroyed, and those that changed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import numpy as np
import shapely

from ..assessment.stored import StoredAssessment
from ..formats.cells import plain_values
from ..geodesy import WGS84, reproject
from ..layers import usable
from .identity import Identity
from .pictures import data_url
from .sightings import before_and_after
from .tallies import Districts, Units

__all__ = ["Entry", "add_pictures", "entries"]


@dataclass
class Entry:
    """One building, as a reader would look it up."""

    row: int
    address: str | None
    own_id: str | None
    building_id: int
    position: str | None
    """Latitude and longitude, as a web map takes them."""
    district: str | None
    image_date: str | None
    tags: list[str]
    pictures: list[str | None] = field(default_factory=list)
    """Before and after, or nothing if the building is only listed."""

    def order(self) -> tuple[bool, list[str], int]:
        """Return a key that sorts by street and then by house number, with no address last."""
        parts = re.split(r"(\d+)", (self.address or self.own_id or "").casefold())
        words = "".join(parts[::2]).strip()
        return not self.address, [words, *(number.zfill(20) for number in parts[1::2])], self.row


def _positions(assessment: StoredAssessment, rows: np.ndarray) -> list[str | None]:
    if assessment.crs is None:
        return [None] * len(rows)
    points = shapely.point_on_surface(usable(assessment.buildings.geometry.to_numpy()[rows]))
    xy = np.column_stack([shapely.get_x(points), shapely.get_y(points)])
    return [
        f"{y:.5f}, {x:.5f}" if np.isfinite(x) else None
        for x, y in reproject(xy, assessment.crs, WGS84)
    ]


def _tags(assessment: StoredAssessment, rows: np.ndarray) -> list[list[str]]:
    table = assessment.buildings.iloc[rows]
    marks = {
        "Checked by a person": assessment.verdicts.verdict.iloc[rows] == table["final_damage"],
        "Needs review": table["needs_review"],
    }
    if (changes := assessment.changes) is not None:
        is_new = changes["change"] == "new"
        marks["New"] = table["building_id"].isin(changes["building_id"][is_new])
        marks["Changed"] = table["building_id"].isin(changes["building_id"][~is_new])
    flags = np.column_stack([mark.to_numpy(bool, na_value=False) for mark in marks.values()])
    return [[tag for tag, flag in zip(marks, row, strict=True) if flag] for row in flags.tolist()]


def entries(
    assessment: StoredAssessment,
    units: Units,
    chosen: np.ndarray,
    identity: Identity,
    districts: Districts | None,
) -> list[Entry]:
    """Return the chosen buildings or addresses, in the order of their streets."""
    rows = units.building_rows[chosen]
    table = assessment.buildings.iloc[rows].reset_index(drop=True)
    if units.are_parcels:
        # One roof can cover a terrace of parcels, and each of those has its own address.
        for own, name in assessment.record.parcel_columns.items():
            if own in units.table:
                table[name] = units.table[own][chosen].reset_index(drop=True)
    columns = zip(
        rows.tolist(),
        plain_values(identity.addresses(table)),
        plain_values(identity.ids(table)),
        table["building_id"].tolist(),
        _positions(assessment, rows),
        districts.holding(units.places[chosen]).tolist() if districts else [None] * len(rows),
        plain_values(table["image_date"]),
        _tags(assessment, rows),
        strict=True,
    )
    return sorted((Entry(*values) for values in columns), key=Entry.order)


def add_pictures(assessment: StoredAssessment, chosen: list[Entry]) -> None:
    """Give each entry its pictures, if there is any imagery of it."""
    rows = np.array([entry.row for entry in chosen], int)
    for entry, pair in zip(chosen, before_and_after(assessment, rows), strict=True):
        if any(pair):
            entry.pictures = [data_url(image) if image else None for image in pair]
