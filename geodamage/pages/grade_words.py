"""The classes of an assessment as a report names and defines them, on any damage scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..assessment.stored import StoredAssessment
from ..layers.scales import convert, scale_named
from ..palette import GRADES, title

__all__ = ["Grade", "Wording"]

_SEEN = (
    "No sign of damage can be seen from above.",
    "Part of the roof is missing or burnt, or water surrounds the building.",
    "Part of the roof or walls has collapsed, or water or mud has entered the building.",
    "The building has collapsed, burnt down, or is gone.",
)
# For each scale: its name, and what it means by the label that each of our grades is given.
_SCALES = {
    "joint": ("the Joint Damage Scale", _SEEN),
    "dins": (
        "CAL FIRE's damage inspection (DINS) scale",
        (
            _SEEN[0],
            "Up to a quarter of the structure is damaged. This includes Affected (1-9%), which "
            "cannot be told apart from above.",
            "Between a quarter and a half of the structure is damaged.",
            "More than half of the structure is damaged.",
        ),
    ),
    "fema": (
        "FEMA's preliminary damage assessment scale",
        (
            _SEEN[0],
            "Damage that can be repaired and does not weaken the structure. This includes "
            "Affected, which cannot be told apart from above.",
            "Structural damage, or other damage that needs extensive repair.",
            "A total loss: the building cannot be repaired.",
        ),
    ),
    "ems": (
        "the Copernicus Emergency Management Service's scale",
        (
            _SEEN[0],
            "There are slight or uncertain signs of damage, such as debris or water nearby.",
            "Damage can be seen, such as a partly collapsed roof or wall.",
            "All or most of the building has collapsed or burnt.",
        ),
    ),
    "unosat": ("the scale of UNOSAT, the United Nations Satellite Centre", _SEEN),
    "binary": (
        "a scale of two grades",
        (_SEEN[0], *["Any damage that can be seen from above, from slight to total."] * 3),
    ),
}


@dataclass(frozen=True)
class Grade:
    """One column of a report's tables."""

    label: str
    colour: str
    meaning: str
    classes: tuple[str, ...]
    """The assessment's own classes that it holds. A coarser scale joins several."""


def _other_class(name: str, colour: str, flooded: list[str]) -> Grade:
    """Return the words for a class of a model that does not grade damage."""
    label = title(name)
    if name in flooded:
        meaning = "Flood water reaches the building. Its depth cannot be seen from above."
    elif flooded:
        label = label if "flood" in name else f"{label}, not flooded"
        meaning = "No flood water can be seen at the building."
    else:
        meaning = f"The model took the building for: {label.lower()}."
    return Grade(label, colour, meaning, (name,))


@dataclass(frozen=True)
class Wording:
    """The words that one report uses for the classes."""

    grades: list[Grade]
    scale: str | None
    """The scale's name in words, if the classes are damage grades."""
    worst: list[str]
    """The classes whose buildings are listed one by one."""
    worst_word: str

    @classmethod
    def of(cls, assessment: StoredAssessment, scale: str | None) -> Wording:
        legend = assessment.legend
        if assessment.task != "damage":
            flooded = assessment.record.models[assessment.task].flooded_classes or []
            grades = [_other_class(name, colour, flooded) for name, colour in legend.items()]
            return cls(grades, None, [name for name in legend if name in flooded], "flooded")
        scale = scale_named(scale or "joint")
        words, meanings = _SCALES[scale]
        by_label: dict[str, Grade] = {}
        labels = convert(GRADES, f"joint:{scale}")
        for name, label, meaning in zip(GRADES, map(str, labels), meanings, strict=True):
            shown = title(label) if label.islower() else label
            grade = by_label.get(label, Grade(shown, "", meaning, ()))
            by_label[label] = replace(grade, colour=legend[name], classes=(*grade.classes, name))
        return cls(list(by_label.values()), words, [GRADES[-1]], "destroyed")

    def grade_of(self, name: str) -> Grade | None:
        """Return the grade that holds one of the assessment's classes."""
        return next((grade for grade in self.grades if name in grade.classes), None)
