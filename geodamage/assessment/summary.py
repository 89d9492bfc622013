"""An assessment in words: counts, and what the reader must know to trust them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..palette import NOT_ASSESSED
from .stored import StoredAssessment

__all__ = ["REASONS", "caveats", "is_lower_bound", "not_assessed", "photos_summary", "summary"]

REASONS = {
    "outside": "outside the imagery or the area of interest",
    "no-data": "less than half visible",
    "no-geometry": "no position given",
    "too-coarse": "only on imagery that is too coarse",
    "obscured": "under cloud, smoke or trees",
    "assessed": "no building seen there",
}


def is_lower_bound(assessment: StoredAssessment) -> bool:
    """Tell whether buildings were sought on the later image alone, where rubble can be missed."""
    return bool(assessment.record.outlines == "post" and assessment.task == "damage")


def not_assessed(assessment: StoredAssessment) -> dict[str, int]:
    """Count the buildings that have no class, by status."""
    return dict(Counter(assessment.rows["status"][assessment.labels == NOT_ASSESSED]).most_common())


def caveats(assessment: StoredAssessment) -> list[str]:
    run, notes = assessment.record, []
    if is_lower_bound(assessment):
        notes.append(
            "Outlines come from the post-event image alone, where a destroyed building can be "
            "missed. "
            "Give --pre or --buildings for a full count."
        )
    if run.unfamiliar:
        notes.append(
            f"This imagery is {' and '.join(run.unfamiliar)} than any that the model was "
            "trained on, "
            "so its grades may be wrong. Check them with geodamage review."
        )
    if coarse := run.inputs.too_coarse:
        more = f" and {len(coarse) - 1:,} more" if len(coarse) > 1 else ""
        notes.append(f"Too coarse to grade, and left out: {coarse[0]}{more}.")
    if reviewed := int(assessment.verdicts.verdict.notna().sum()) + len(assessment.verdicts.added):
        notes.append(f"The counts follow people's verdicts on {reviewed:,} of the buildings.")
    return notes


def _shares(assessment: StoredAssessment) -> list[str]:
    lines = []
    for task in assessment.pixel_masks:
        mask = assessment.record.masks[task]
        lines.append(f"Share of the image ({task}):")
        for index, (name, share) in enumerate(zip(mask.classes, mask.shares, strict=True)):
            area = f" {mask.areas_m2[index]:>12,.0f} m2" if mask.areas_m2 else ""
            lines += [f"  {name:<18}{share:>7.1%}{area}"] * (share > 0)
    return lines


def summary(assessment: StoredAssessment) -> str:
    counts, floor = assessment.counts, "at least " * is_lower_bound(assessment)
    lines = [f"Found {floor}{sum(counts.values()):,} buildings:"]
    width = max(map(len, counts)) + 2
    lines += [
        f"  {name:<{width}}{floor}{count:,}"
        for name, count in counts.items()
        if name != NOT_ASSESSED
    ]
    for status, count in not_assessed(assessment).items():
        lines.append(
            f"  {'not assessed':<{width}}{count:,} ({status}: {REASONS.get(status, status)})"
        )
    for task in sorted(set(assessment.record.column_tasks) - {assessment.task}):
        found = assessment.buildings[task].value_counts()
        lines.append(
            f"By {task}: "
            f"{', '.join(f'{name} {count:,}' for name, count in found.items()) or 'none'}"
        )
    files = [name for name in assessment.record.files if not name.endswith((".xml", ".vrt"))]
    return "\n".join(
        [
            *lines,
            *_shares(assessment),
            *caveats(assessment),
            f"In {assessment.folder}: {', '.join(files)}",
        ]
    )


def photos_summary(photos: Sequence[StoredAssessment], folder: Path) -> str:
    lines = []
    for photo in photos:
        floor = "at least " * is_lower_bound(photo)
        counts = ", ".join(
            f"{name} {floor}{count:,}" for name, count in photo.counts.items() if count
        )
        lines.append(f"{photo.folder.name}: {counts or 'no buildings found'}")
    notes = dict.fromkeys(note for photo in photos for note in caveats(photo))
    return "\n".join(
        [
            *lines,
            *notes,
            f"Photos may overlap, so they are not totalled. Each has its folder in {folder}",
        ]
    )
