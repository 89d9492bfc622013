"""Damage scales, and the passage from one to another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ..errors import LayerError, OptionError
from .attributes import as_text, column_named

__all__ = ["SCALES", "convert", "read_grades", "scale_named"]

# Each scale's labels for five levels: none, affected, minor, major and destroyed.
SCALES = {
    "joint": ("no-damage", "minor-damage", "minor-damage", "major-damage", "destroyed"),
    "dins": (
        "No Damage",
        "Affected (1-9%)",
        "Minor (10-25%)",
        "Major (26-50%)",
        "Destroyed (>50%)",
    ),
    "fema": ("No Damage", "Affected", "Minor", "Major", "Destroyed"),
    "ems": ("No visible damage", "Possibly damaged", "Possibly damaged", "Damaged", "Destroyed"),
    "unosat": (
        "No Visible Damage",
        "Possible Damage",
        "Moderate Damage",
        "Severe Damage",
        "Destroyed",
    ),
    "binary": ("undamaged", "damaged", "damaged", "damaged", "damaged"),
}
# Other spellings of a level, as `_key` gives them.
_ALSO: dict[str, dict[str, int | None]] = {
    "fema": {
        "novisibledamage": 0,
        "unaffected": 0,
        "nod": 0,
        "aff": 1,
        "min": 2,
        "maj": 3,
        "des": 4,
        "unk": None,
    },
    "ems": {
        "notaffected": 0,
        "negligibletoslightdamage": 1,
        "moderatelydamaged": 2,
        "highlydamaged": 3,
        "completelydestroyed": 4,
    },
    "unosat": {"nodamage": 0, "impactcrater": None},
    "binary": {"nodamage": 0, "notdamaged": 0},
}
_ALIASES = {"jds": "joint", "xbd": "joint", "copernicus": "ems", "damaged-or-not": "binary"}
# UNOSAT numbers its columns by date. With several of them, the user must choose.
_GRADE_COLUMN = re.compile(
    r"damage(gra|grade|level|class)?|dmglevel|grade|subtype|label|verdict"
    r"|(maindamagesiteclass|maindamag|maindam|maindmg)\d*"
)
_NO_LABEL = ("inaccessible", "unclassified", "unknown", "notassessed", "notanalysed", "notanalyzed")


def _key(label: str) -> str:
    """Drop case, punctuation and bracketed percentages, whose wording varies between exports."""
    return re.sub(r"\(.*\)|[\W_]", "", label.lower())


def _levels(scale: str) -> dict[str, int | None]:
    own = {_key(label): level for level, label in enumerate(SCALES[scale])}
    return {**dict.fromkeys(_NO_LABEL), **own, **_ALSO.get(scale, {})}


def scale_named(name: str) -> str:
    """Return the key in `SCALES` for any name by which a scale is known."""
    name = _ALIASES.get(name.lower(), name.lower())
    if name not in SCALES:
        raise OptionError(f"{name!r} is not a damage scale; use one of: {', '.join(SCALES)}.")
    return name


def _unknown(labels: Iterable[str], scale: str) -> list[str]:
    return sorted(label for label in labels if _key(label) not in _levels(scale))


def _recognised(labels: set[str]) -> str:
    return min(SCALES, key=lambda scale: len(_unknown(labels, scale)))


def convert(labels: Sequence[str | None], mapping: str) -> list[str | None]:
    """Put labels on another scale. `mapping` is `FROM:TO`, or `TO` to recognise the first.

    >>> convert(["Affected (1-9%)", "Inaccessible", None], "dins:joint")
    ['minor-damage', None, None]
    """
    source, _, target = mapping.rpartition(":")
    target, present = scale_named(target), {label for label in labels if label}
    source = scale_named(source) if source else _recognised(present)
    if unknown := _unknown(present, source):
        raise LayerError(
            f"The label {unknown[0]!r} is not on the {source} scale "
            f"({', '.join(dict.fromkeys(SCALES[source]))}); correct it or leave its rows out."
        )
    if source == "binary" and target != "binary":
        raise LayerError(
            f"Damaged-or-not labels do not say how badly, so they cannot become {target}; "
            "give graded ones."
        )
    levels = {label: _levels(source)[_key(label)] for label in present}
    names = {
        label: None if level is None else SCALES[target][level] for label, level in levels.items()
    }
    return [names[label] if label else None for label in labels]


def read_grades(frame: pd.DataFrame, name: str, field: str | None) -> tuple[np.ndarray, list[str]]:
    """Return each row's grade as an index, or -1 for none, and the classes: four, or else two."""
    likely = [str(column) for column in frame.columns if _GRADE_COLUMN.fullmatch(_key(str(column)))]
    if not field and len(likely) != 1:
        raise LayerError(
            f"It is unclear which column of {name} has the damage; name it with --label-field."
        )
    texts = as_text(frame[column_named(frame, field or likely[0], "--label-field")])
    scale = "binary" if _recognised({text for text in texts if text}) == "binary" else "joint"
    classes = list(dict.fromkeys(SCALES[scale]))
    grades = [classes.index(label) if label else -1 for label in convert(texts, scale)]
    return np.array(grades), classes
