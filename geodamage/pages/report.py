"""`report.html`: a page that an official can read unaided, on paper or on a phone."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ..assessment.record import ModelUsed
from ..assessment.sampling import correction
from ..assessment.stored import StoredAssessment
from ..assessment.summary import REASONS, is_lower_bound, to_review
from ..palette import NOT_ASSESSED, NOT_ASSESSED_COLOUR, title
from .grade_words import Wording
from .identity import Identity
from .notes import counted, credits, missing_imagery, reader_notes
from .pictures import OVERVIEW_PIXELS, data_url, overview, upright
from .rendering import render
from .report_lists import Entry, add_pictures, entries
from .tallies import Districts, Tally, Units, groups_of

__all__ = ["Request", "render_report"]

_MOST_CHANGES_LISTED = 200


@dataclass(frozen=True)
class Request:
    """What the author wants in a report."""

    incident: str | None
    agency: str | None
    author: str | None
    scale: str | None
    districts: Districts | None
    columns: Sequence[str]
    """Columns of the buildings to count by."""
    address_column: str | None
    pictures: int
    """How many buildings get pictures, at most."""


@dataclass(frozen=True)
class _Breakdown:
    heading: str
    units: Units
    tallies: list[Tally]
    imaged: dict[str, float] | None = None
    """For districts, the share of each that has imagery."""


def _percent(part: float, whole: float = 1.0) -> str:
    """Return a share in whole percent. Only none is 0%, and only all is 100%."""
    share = part / whole if whole else 0.0
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1 - 1e-6:
        return ">99%"
    return f"{share:.0%}"


def _day(text: str) -> str:
    """Return an ISO date with its month in words, which no country can misread."""
    date = dt.date.fromisoformat(text[:10])
    return f"{date.day} {date:%B %Y}"


def _period(dates: Iterable[str | None]) -> str | None:
    known = sorted({date[:10] for date in dates if date})
    return " to ".join(map(_day, dict.fromkeys(known[:1] + known[-1:]))) or None


def _share_right(model: ModelUsed) -> float | None:
    """Return the lowest share of buildings that a model got right in its own tests."""
    shares = [score for name, score in model.scores.items() if name.startswith("Accuracy")]
    return min(shares) if shares and model.kind != "segment" else None


def _figure(assessment: StoredAssessment, wording: Wording, request: Request) -> dict[str, Any]:
    """Return the overview picture, with its scale bar and districts in the picture's pixels."""
    grid = upright(assessment.grid, OVERVIEW_PIXELS)
    width = grid.width * grid.gsd
    step = 10 ** np.floor(np.log10(width / 5))
    bar = step * max(n for n in (1, 2, 5) if n * step <= width / 5)
    districts = []
    if request.districts:
        frame = shapely.box(*grid.box.bounds)
        shapes = shapely.make_valid(grid.to_pixels(request.districts.shapes, None))
        for name, shape in zip(request.districts.names, shapes, strict=True):
            if (shown := shape & frame).area > 0:
                border = shapely.get_parts(shapely.get_parts(shown.simplify(0.5)))
                districts.append(
                    {
                        "name": name,
                        "label": shapely.maximum_inscribed_circle(
                            max(border, key=shapely.area)
                        ).coords[0],
                        "rings": [
                            " ".join(f"{x:.0f},{y:.0f}" for x, y in ring.coords)
                            for ring in shapely.get_rings(border)
                        ],
                    }
                )
    colours = {name: grade.colour for grade in wording.grades for name in grade.classes}
    return {
        "picture": data_url(overview(assessment, masks=True, colours=colours)),
        "width": grid.width,
        "height": grid.height,
        "bar": {"metres": bar, "share": bar / width} if assessment.record.has_scale else None,
        "north": grid.crs is not None,
        "districts": districts,
    }


def _breakdowns(
    assessment: StoredAssessment, kinds: Sequence[Units], wording: Wording, request: Request
) -> list[_Breakdown]:
    found = []
    if districts := request.districts:
        imaged = districts.shares_in(assessment.imaged)
        for units in kinds:
            tallies = units.tallies(wording.grades, districts.holding(units.places))
            found.append(_Breakdown("district", units, tallies, imaged))
    for column in request.columns:
        for units in kinds:
            if column in units.table:
                tallies = units.tallies(wording.grades, groups_of(units.table[column]))
                found.append(_Breakdown(column, units, tallies))
    return found


def _worst_lists(
    assessment: StoredAssessment,
    kinds: Sequence[Units],
    wording: Wording,
    identity: Identity,
    request: Request,
) -> dict[str, list[Entry]]:
    """Return the destroyed addresses, and then any other destroyed buildings, by heading."""
    lists = {}
    listed_rows = np.zeros(0, int)
    for units in kinds:
        chosen = units.labels.isin(wording.worst).to_numpy()
        chosen = chosen & ~np.isin(units.building_rows, listed_rows)
        listed_rows = units.building_rows[chosen]
        lead = title(wording.worst_word) if units is kinds[0] else f"Other {wording.worst_word}"
        if chosen.any():
            lists[f"{lead} {units.many}"] = entries(
                assessment, units, chosen, identity, request.districts
            )
    everything = [entry for some in lists.values() for entry in some]
    add_pictures(assessment, everything[: request.pictures])
    return lists


def _update(
    assessment: StoredAssessment,
    buildings: Units,
    wording: Wording,
    identity: Identity,
    request: Request,
) -> dict[str, Any] | None:
    """Return what the last update changed, or None if there was none."""
    if (changes := assessment.changes) is None:
        return None

    def words(name: str) -> str:
        grade = wording.grade_of(name)
        return grade.label if grade else f"Not assessed ({REASONS.get(name, name)})"

    is_new = changes["change"] == "new"
    changed = changes[~is_new]
    steps = {
        number: (words(before), words(after))
        for number, before, after in changed[["building_id", "before", "after"]].to_numpy().tolist()
    }
    new_steps = [("Not yet found", words(after)) for after in changes["after"][is_new]]
    # A building that only came into view is news as a count, but not one by one.
    had_grade = changed["building_id"][changed["before"].isin(assessment.legend)]
    chosen = buildings.table["building_id"].isin(had_grade).to_numpy(bool)
    regraded = entries(assessment, buildings, chosen, identity, request.districts)
    return {
        "new": len(new_steps),
        "changed": len(changed),
        "counts": Counter([*steps.values(), *new_steps]).most_common(),
        "steps": steps,
        "regraded": len(regraded),
        "entries": regraded[:_MOST_CHANGES_LISTED],
    }


def _gaps(units: Units) -> list[tuple[str, int]]:
    """Return each reason why some were not assessed, with its count."""
    statuses = units.table["status"][(units.labels == NOT_ASSESSED).fillna(False)]
    return [(REASONS.get(name, name), count) for name, count in Counter(statuses).most_common()]


def render_report(assessment: StoredAssessment, request: Request) -> str:
    """Return the page."""
    record = assessment.record
    wording = Wording.of(assessment, request.scale)
    addresses = Units.addresses(assessment)
    buildings = Units.buildings(assessment)
    kinds = [addresses, buildings] if addresses else [buildings]
    identity = Identity.of(buildings.table[assessment.user_columns], request.address_column)
    return render(
        "report.html",
        run=record,
        request=request,
        name=assessment.folder.resolve().name,
        wording=wording,
        grey=NOT_ASSESSED_COLOUR,
        totals=[
            {
                "units": units,
                "tally": units.tallies(wording.grades)[0],
                "worst": int(units.labels.isin(wording.worst).sum()),
                "gaps": _gaps(units),
            }
            for units in kinds
        ],
        has_parcels=addresses is not None,
        is_lower_bound=is_lower_bound(assessment),
        to_review=to_review(assessment),
        notes=[*reader_notes(assessment), *missing_imagery(assessment)],
        credits=credits(assessment),
        figure=_figure(assessment, wording, request),
        correction=correction(assessment),
        breakdowns=_breakdowns(assessment, kinds, wording, request),
        masks={task: record.masks[task] for task in assessment.pixel_masks},
        periods={
            date: _period(source.date for source in record.inputs.of_date(date))
            for date in ("pre", "post")
        },
        percent=_percent,
        day=_day,
        share_right=_share_right,
        counted=counted,
        id_name=identity.id_column,
        update=_update(assessment, buildings, wording, identity, request),
        listed=_worst_lists(assessment, kinds, wording, identity, request),
    )
