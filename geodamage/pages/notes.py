"""What the reader of a map or report must know, in words that need no knowledge of geodamage."""

from __future__ import annotations

from ..assessment.stored import StoredAssessment
from ..assessment.summary import MISSED, is_lower_bound
from ..palette import UNSURE

__all__ = ["counted", "credits", "missing_imagery", "reader_notes"]


def counted(count: int, one: str, many: str | None = None) -> str:
    """Return a number with its noun.

    >>> counted(1, "address", "addresses"), counted(1200, "building")
    ('1 address', '1,200 buildings')
    """
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def reader_notes(assessment: StoredAssessment) -> list[str]:
    """Return the limits of this particular assessment, as sentences."""
    record = assessment.record
    notes = []
    if is_lower_bound(assessment):
        notes.append(MISSED)
    if record.unfamiliar:
        notes.append(
            "This imagery looks unlike the imagery that the model learnt from, so more of its "
            "grades than usual may be wrong."
        )
    if coarse := len(record.inputs.too_coarse):
        notes.append(f"Left out as too coarse to show buildings: {counted(coarse, 'image')}.")
    if judged := int((assessment.verdicts.verdict.dropna() != UNSURE).sum()):
        notes.append(f"People checked {counted(judged, 'building')}, and the counts follow them.")
    if lost := assessment.verdicts.lost:
        notes.append(
            f"Not counted: {counted(lost, 'check')} that people made of buildings which are no "
            "longer part of this assessment."
        )
    return notes


def missing_imagery(assessment: StoredAssessment) -> list[str]:
    """Return a sentence for each date whose imagery cannot all be shown any more."""
    notes = []
    for date, when in (("pre", "before"), ("post", "after")):
        scene = assessment.scenes.get(date)
        if len(scene.sources if scene else ()) < len(assessment.record.inputs.of_date(date)):
            notes.append(
                f"{'Part of the' if scene else 'The'} imagery from {when} the event is not shown, "
                "because its files could not be opened when this page was made."
            )
    return notes


def credits(assessment: StoredAssessment) -> list[str]:
    """Return the licences of the imagery, and the sources of the outlines."""
    inventory = assessment.record.inventory
    licences = inventory.licences if inventory else []
    return [*(f"Imagery: {licence}" for licence in licences), *assessment.record.credits]
