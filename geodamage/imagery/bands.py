"""Which bands of a raster are red, green and blue."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

__all__ = ["RGB", "Colours", "band_kind", "choose_colours"]

RGB = ("red", "green", "blue")
_KINDS = {
    "rededge": r"red ?edge\d?|re\d?",
    "nir": r"nir\d*|near ?(infra ?red|ir)|infra ?red|ir|n\d?|i",
    "red": r"red|r|rouge|rojo|rot",
    "green": r"green|g|vert|verde",
    "coastal": r"coastal( blue)?|deep ?blue|c",
    "blue": r"blue|b|bleu|azul|blau",
    "other": r"yellow|y|swir\d*|lwir\d*|thermal|ndvi|hh|hv|vh|vv",
}


class Colours(NamedTuple):
    """The zero-based red, green and blue bands or, if there are none, the reason why."""

    bands: tuple[int, ...]
    problem: str = ""


@lru_cache(maxsize=1024)
def band_kind(name: str | None) -> str | None:
    """Return the kind of light that a band's name stands for, or None if it does not say."""
    words = " ".join(re.findall(r"[a-z]+\d*|\d+", (name or "").lower()))
    for kind, spellings in _KINDS.items():
        if re.search(rf"\b({spellings})\b", words):
            return kind
    return None


def _named(kinds: Sequence[str | None]) -> tuple[int, ...]:
    return tuple(kinds.index(colour) for colour in RGB) if set(RGB) <= set(kinds) else ()


def choose_colours(
    roles: Sequence[str],
    names: Sequence[str | None],
    is_8_bit: bool,
    chosen: Sequence[int] | None,
) -> Colours:
    """Choose by `--bands`, else by the bands' names, else by their colour tags, else by count.

    A grey image repeats its one band.
    """
    if chosen is not None:
        if len(chosen) not in (1, 3) or not all(1 <= band <= len(roles) for band in chosen):
            return Colours(
                (),
                f"has {len(roles)} band(s); give --bands as one or three of their numbers, "
                "such as 3,2,1",
            )
        numbers = list(chosen) if len(chosen) == 3 else [chosen[0]] * 3
        return Colours(tuple(number - 1 for number in numbers))
    count = len(roles) - roles.count("alpha")
    kinds = [band_kind(name) for name in names]
    if bands := _named(kinds):
        return Colours(bands)
    if count > 1 and len(set(kinds) - {None}) > 1:
        return Colours(
            (),
            f"has the bands {', '.join(name or 'unnamed' for name in names)}, which do not "
            "include red, green and blue; give a true-colour image, or choose three with --bands",
        )
    if bands := _named(roles):
        return Colours(bands)
    if count > 4:
        return Colours(
            (),
            f"has {len(roles)} unnamed bands; say which are red, green and blue with --bands, "
            "such as --bands 5,3,2",
        )
    if count == 4 and not is_8_bit:
        return Colours(
            (),
            "has four unnamed bands, which may start with blue or with red; give --bands 3,2,1 "
            "if blue is first, as in most satellite products, or --bands 1,2,3 if red is first",
        )
    return Colours((0, 1, 2) if count >= 3 else (0, 0, 0))
