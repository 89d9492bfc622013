"""The damage grades, and the one set of colours that every output uses.

The grades run from blue through yellow and orange to dark red-purple, which stay apart for every
kind of colour blindness. Not assessed is grey, and hatched or dashed wherever a format allows.
"""

from __future__ import annotations

import itertools

__all__ = [
    "CHANCE_COLUMNS",
    "GRADES",
    "GRADE_COLOURS",
    "NOT_ASSESSED",
    "NOT_ASSESSED_COLOUR",
    "NOT_A_BUILDING",
    "SEVERITY",
    "UNSURE",
    "VERDICTS",
    "class_colours",
    "rgb",
    "title",
]

GRADES = ("no-damage", "minor-damage", "major-damage", "destroyed")
SEVERITY = {grade: rank for rank, grade in enumerate(GRADES)}
CHANCE_COLUMNS = tuple(f"p_{grade.replace('-', '_')}" for grade in GRADES)
GRADE_COLOURS = ("#2c9be0", "#f0e442", "#ee7f0e", "#b0083c")
NOT_A_BUILDING = "not-a-building"
UNSURE = "unsure"
VERDICTS = (*GRADES, NOT_A_BUILDING, UNSURE)
NOT_ASSESSED = "not-assessed"
NOT_ASSESSED_COLOUR = "#5a5a5a"
_CLASSES = (
    "#4477aa",
    "#ee6677",
    "#228833",
    "#ccbb44",
    "#66ccee",
    "#aa3377",
    "#ee7733",
    "#009988",
    "#bbbbbb",
    "#332288",
)


def class_colours(count: int) -> list[str]:
    """Return colours for a model whose recipe names none."""
    return list(itertools.islice(itertools.cycle(_CLASSES), count))


def title(name: str) -> str:
    """Return a class or column name as words."""
    return name[:1].upper() + name[1:].replace("-", " ").replace("_", " ")


def rgb(colour: str) -> tuple[int, ...]:
    """Return the channels of a colour written as #rrggbb."""
    return tuple(bytes.fromhex(colour[1:]))
