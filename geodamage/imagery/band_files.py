"""Imagery that comes as one file for each band, joined into one raster."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..remote import digest
from .bands import RGB, band_kind
from .found import Found, opened
from .source import Source

__all__ = ["join_bands", "stacked"]

_WORD = re.compile(r"red[-_ ]?edge|near[-_ ]?infrared|b(?:and)?[-_ ]?\d\d?a?(?![a-z\d])|[a-z]+")
_NUMBERED = re.compile(r"b(?:and)?[-_ ]?(\d+)a?")


def _labels(file: Found) -> list[tuple[str, str]]:
    """Return each way to read a file as one band: its family of files, and the band's label."""
    path = "/".join(file.parts[-3:]).lower()
    folder = "/".join(file.parts[:-3])
    labels = []
    if kind := band_kind(file.raster.band_names[0]):
        labels.append((file.item or "/".join(file.parts[:-1]), kind))
    for word in dict.fromkeys(_WORD.findall(path)):
        number = _NUMBERED.fullmatch(word)
        if label := number[1].zfill(3) if number else band_kind(word):
            family = re.sub(rf"(?<![a-z]){re.escape(word)}(?![a-z])", "*", path)
            labels.append((f"{folder}/{family}", label))
    return labels


def stacked(bands: Sequence[Source], names: Sequence[str | None]) -> Source:
    """Return files of one band each, all on one grid, as one raster."""
    source = replace(
        bands[0],
        version=digest([band.version for band in bands]),
        roles=("undefined",) * len(bands),
        parts=tuple(file for band in bands for file in band.raster_files),
        band_names=tuple(names),
    )
    return source.with_bands(None)


def _join(family: dict[str, Found], chosen: Sequence[int] | None) -> None:
    has_colours = set(RGB) <= set(family)
    labels = list(RGB) if has_colours else sorted(family)
    first, *rest = (family[label] for label in labels)
    for label in family.keys() - set(labels):
        family[label].leave_out("only the red, green and blue bands are needed")
    source = stacked([file.raster for file in (first, *rest)], labels)
    if all(label.isdigit() for label in labels):
        numbers = [int(label) for label in labels]
        problem = (
            f"is one of the band files {', '.join(map(str, numbers))}; give the numbers of red, "
            f"green and blue with --bands, such as --bands {','.join(map(str, numbers[2::-1]))}"
        )
        source = replace(source, colours=(), band_problem=problem)
        if chosen and set(chosen) <= set(numbers):
            source = source.with_bands([numbers.index(number) + 1 for number in chosen])
    elif chosen and not has_colours:
        source = source.with_bands(chosen)
    first.source = source
    first.joined = rest
    for file in rest:
        file.leave_out("it is joined to the file of another band")


def join_bands(files: Sequence[Found], chosen: Sequence[int] | None) -> None:
    """Make one file of each family stand for all its bands."""
    families: dict[object, dict[str, Found]] = defaultdict(dict)
    for file in opened(files):
        source = file.raster
        if source.band_count == 1 and not source.palette:
            for family, label in _labels(file):
                families[family, source.grid, source.dtype].setdefault(label, file)
    for members in families.values():
        is_free = all(file.role != "left-out" and not file.joined for file in members.values())
        # One-letter words, as in tile_b and tile_c, are bands only if all three colours are there.
        is_named = any(file.words & set(RGB) for file in members.values())
        if is_free and (len(members) >= 3 or (len(members) == 2 and is_named)):
            _join(members, chosen)
