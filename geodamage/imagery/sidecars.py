"""What the small files beside a raster say of it: its date, its bands and its CRS."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import pyproj

from . import dates, places
from .found import Found

__all__ = ["Sidecars", "folder_of"]

_SUFFIXES = (".json", ".xml", ".imd", ".txt", ".met", ".prj")
_LIMIT_BYTES = 4_000_000
_DATE_FIELDS = [
    re.compile(
        r"(?:firstLineTime|earliestAcqTime|imaging_date|begdate"
        r"|(?:acquisition|capture|collect|collection|flight|sensing)[_ ]?(?:date|time)\w*"
        r"|date[_ ]?(?:acquired|captured|flown|taken)|\"(?:acquired|captured|datetime))"
        r"[\"\s=:>]+([^\"<;\n]+)",
        re.IGNORECASE,
    ),
    re.compile(r'"date"\s*:\s*"([^"]+)'),
]
_MAXAR_BAND = re.compile(r"(?:BEGIN_GROUP\s*=\s*|<)BAND_(C|B|G|Y|R|RE|N|N2)\b[\s>]")
_PLEIADES_ORDER = re.compile(r"<RED_CHANNEL>\s*B2\b")
_JSON_BANDS = re.compile(r'"(?:eo:)?band(?:s|_names|_order)"\s*:\s*(\[[^\]]*\]|"[^"]*")')
_AFFIXES = re.compile(r"^(img|dim)_|_r\d+c\d+|([-_.]?meta(data)?|\.tiff?|\.jp2|\.jpg)$")


def folder_of(path: str) -> str:
    return re.sub(r"[^/\\]*$", "", path)


def _key(path: str) -> str:
    """Return what a raster's name and its sidecar's name have in common."""
    return _AFFIXES.sub("", os.path.splitext(path[len(folder_of(path)) :].lower())[0])


def _shorter_keys(key: str) -> Iterator[str]:
    """Yield a key, then the same less one word at a time, down to that of a `metadata` file."""
    yield key
    for gap in reversed(list(re.finditer(r"[-_. ]", key))):
        yield key[: gap.start()]
    yield ""


def _date(text: str) -> dates.Taken | None:
    for field in _DATE_FIELDS:
        found = list(filter(None, (dates.from_text(v, "sidecar") for v in field.findall(text))))
        if found:
            # A file that lists several flights does not date any one raster.
            return found[0] if len({taken.first for taken in found}) == 1 else None
    return None


def _band_names(text: str) -> tuple[str | None, ...]:
    if maxar := _MAXAR_BAND.findall(text):
        return tuple(dict.fromkeys(maxar))
    if _PLEIADES_ORDER.search(text):
        # Pléiades and SPOT number their bands from blue, but store red first.
        return ("red", "green", "blue", "nir")
    if listed := _JSON_BANDS.search(text):
        for key in ("common_name", '"name'):
            if names := re.findall(rf'{key}"\s*:\s*"([^"]*)', listed[1]):
                return tuple(names)
        words = re.findall(r'[^",\[\]\s][^",\[\]]*', listed[1])
        return tuple(words[0]) if len(words) == 1 and words[0].isupper() else tuple(words)
    return ()


@lru_cache(maxsize=16)
def _crs(text: str) -> str | None:
    try:
        return pyproj.CRS(text).to_wkt()
    except pyproj.exceptions.CRSError:
        return None


class _Said(NamedTuple):
    taken: dates.Taken | None = None
    band_names: tuple[str | None, ...] = ()
    crs: str | None = None


def _read(path: str) -> _Said:
    text = places.read_bytes(path, _LIMIT_BYTES).decode("utf-8-sig", "replace")
    if path.lower().endswith(".prj"):
        return _Said(crs=_crs(text))
    return _Said(_date(text), _band_names(text))


class Sidecars:
    """The possible sidecars among some files, by folder and name."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_key: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._read: dict[str, _Said] = {}
        for path in paths:
            if path.lower().endswith(_SUFFIXES) and not path.lower().endswith(".aux.xml"):
                self._by_key[folder_of(path), _key(path)].append(path)

    def of(self, file: Found) -> list[str]:
        """Return a raster's sidecars, the one with the nearest name first."""
        if not self._by_key:
            return []
        folder, keys = folder_of(file.path), _shorter_keys(_key(file.path))
        return [path for key in keys for path in self._by_key.get((folder, key), ())]

    def describe(self, file: Found) -> None:
        """Add to a raster what its sidecars say."""
        for path in self.of(file):
            if path not in self._read:
                self._read[path] = _read(path)
            said = self._read[path]
            file.band_names = file.band_names or said.band_names
            is_its_own = _key(path) == _key(file.path)
            if is_its_own:
                file.crs = file.crs or said.crs
            # A sidecar that several rasters share does not outrank the day in one's own name.
            in_name = dates.from_text(file.parts[-1], "name")
            if is_its_own or not (in_name and in_name.day):
                file.facts = replace(file.facts, taken=file.taken or said.taken)
