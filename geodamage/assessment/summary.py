"""An assessment in words: counts, and what the reader must know to trust them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..palette import NOT_ASSESSED
from .history import CHANGES_FILE
from .stored import StoredAssessment

__all__ = [
    "MISSED",
    "REASONS",
    "caveats",
    "is_lower_bound",
    "not_assessed",
    "photos_summary",
    "summary",
    "to_review",
]

REASONS = {
    "outside": "outside the imagery or the area of interest",
    "no-data": "less than half visible",
    "no-geometry": "no position given",
    "too-coarse": "only on imagery that is too coarse",
    "obscured": "under cloud, smoke, shadow or trees",
    "not-an-outline": "given as a line, not as an outline or a point",
    "too-large": "far larger than any building",
    "added": "added by a person, who gave no grade",
    "assessed": "no building seen there",
    "no-structure": "no structure found on the parcel",
}
MISSED = (
    "The buildings were found in the imagery from after the event alone, so destroyed buildings "
    "can be missed."
)
_LONGEST_ACCURACY = 400


def is_lower_bound(assessment: StoredAssessment) -> bool:
    """Tell whether buildings were sought on the later image alone, where rubble can be missed."""
    return bool(assessment.record.outlines == "post" and assessment.task == "damage")


def not_assessed(assessment: StoredAssessment) -> dict[str, int]:
    """Count the buildings that have no class, by status."""
    statuses = assessment.buildings["status"][assessment.labels == NOT_ASSESSED]
    return {str(status): int(count) for status, count in statuses.value_counts().items()}


def to_review(assessment: StoredAssessment) -> int:
    """Count the buildings that a person should look at before their grades are relied on."""
    return int(assessment.buildings["needs_review"].sum())


def caveats(assessment: StoredAssessment) -> list[str]:
    """Return what the analyst must know of the counts, with what to do about it."""
    record, verdicts, notes = assessment.record, assessment.verdicts, []
    if is_lower_bound(assessment):
        notes.append(f"{MISSED} Give --pre or --buildings for a full count.")
    if record.unfamiliar:
        notes.append(
            f"This imagery is {' and '.join(record.unfamiliar)} than any that the model was "
            "trained on, so its grades may be wrong. Check them with geodamage review."
        )
    if coarse := record.inputs.too_coarse:
        more = f" and {len(coarse) - 1:,} more" if len(coarse) > 1 else ""
        notes.append(f"Too coarse to grade, and left out: {coarse[0]}{more}.")
    if reviewed := int(verdicts.verdict.notna().sum()):
        notes.append(f"The counts follow people's verdicts on {reviewed:,} of the buildings.")
    if verdicts.lost:
        notes.append(
            f"Verdicts on buildings that are no longer in this assessment: {verdicts.lost:,}. "
            "They are kept in reviews.gpkg, and are not counted."
        )
    return notes


def _counts(assessment: StoredAssessment) -> list[str]:
    counts = assessment.counts
    floor = "at least " if is_lower_bound(assessment) else ""
    lines = [f"Found {floor}{sum(counts.values()):,} buildings:"]
    width = max(map(len, counts)) + 2
    for name in assessment.legend:
        lines.append(f"  {name:<{width}}{counts[name]:,}")
    for status, count in not_assessed(assessment).items():
        reason = REASONS.get(status, status)
        lines.append(f"  {'not assessed':<{width}}{count:,} ({status}: {reason})")
    if assessment.task == "damage":
        doubtful = to_review(assessment)
        advice = " A person should look at these, with geodamage review." if doubtful else ""
        lines.append(f"Buildings that need review (needs_review): {doubtful:,}.{advice}")
    for task in sorted(set(assessment.record.column_tasks) - {assessment.task}):
        lines.append(f"By {task}: {_listed(assessment.buildings[task].dropna()) or 'none'}")
    return lines


def _listed(values: Sequence[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in Counter(values).most_common())


def _parcels(assessment: StoredAssessment) -> list[str]:
    parcels = assessment.parcels
    if parcels is None:
        return []
    states = parcels["final_damage"].fillna(parcels["status"])
    return [
        f"The {len(parcels):,} parcels, each by its main structure: {_listed(states)}.",
        f"Outbuildings, counted apart: {parcels['outbuildings'].sum():,}, "
        f"of which destroyed: {parcels['destroyed_outbuildings'].sum():,}.",
    ]


def _changes(assessment: StoredAssessment) -> list[str]:
    changes = assessment.changes
    if changes is None:
        return []
    kinds = Counter(changes["change"])
    return [
        f"In the last update, new buildings: {kinds['new']:,}; changed grades: {kinds['grade']:,}; "
        f"changed statuses: {kinds['status']:,}. They are listed in {CHANGES_FILE}."
    ]


def _shares(assessment: StoredAssessment) -> list[str]:
    lines = []
    for task in assessment.pixel_masks:
        mask = assessment.record.masks[task]
        lines.append(f"Share of the image ({task}):")
        for index, (name, share) in enumerate(zip(mask.classes, mask.shares, strict=True)):
            if share > 0:
                area = f" {mask.areas_m2[index]:>12,.0f} m2" if mask.areas_m2 else ""
                lines.append(f"  {name:<18}{share:>7.1%}{area}")
    return lines


def _inputs(assessment: StoredAssessment) -> list[str]:
    record = assessment.record
    lines = record.inventory.lines() if record.inventory else []
    names = {"buildings": record.inputs.buildings, "parcels": record.inputs.parcels}
    for role, count in record.inputs.left_out.items():
        if count:
            name = Path(names[role] or role).name
            lines.append(f"{count:,} rows of {name} are not near the imagery and were left out.")
    return [*lines, *(f"Building outlines: {credit}" for credit in record.credits)]


def _accuracy(assessment: StoredAssessment) -> list[str]:
    return [
        f"The {task} model: {model.accuracy}"
        for task, model in assessment.record.models.items()
        if 0 < len(model.accuracy) <= _LONGEST_ACCURACY
    ]


def summary(assessment: StoredAssessment) -> str:
    record = assessment.record
    files = [name for name in record.files if not name.endswith((".xml", ".vrt", ".state"))]
    lines = [
        *_inputs(assessment),
        *_counts(assessment),
        *_parcels(assessment),
        *_changes(assessment),
        *_shares(assessment),
        *caveats(assessment),
        *_accuracy(assessment),
        *record.notes,
        f"In {assessment.folder}: {', '.join(files)}",
    ]
    return "\n".join(lines)


def photos_summary(photos: Sequence[StoredAssessment], folder: Path) -> str:
    lines = _inputs(photos[0])
    for photo in photos:
        counts = [f"{name} {count:,}" for name, count in photo.counts.items() if count]
        if doubtful := to_review(photo):
            counts.append(f"needs_review {doubtful:,}")
        lines.append(f"{photo.folder.name}: {', '.join(counts) or 'no buildings found'}")
    lines += dict.fromkeys(note for photo in photos for note in caveats(photo))
    lines += _accuracy(photos[0])
    lines.append(f"Photos may overlap, so they are not totalled. Each has its folder in {folder}")
    return "\n".join(lines)
