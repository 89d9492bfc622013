"""Everything in a folder or a zip: its rasters, with what describes them, and its other files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence

from ..errors import ImageryError
from . import places
from .area import Area
from .found import NO_RASTER, Found, is_raster
from .sidecars import Sidecars, folder_of
from .tile_folders import find_tiles

__all__ = ["contents", "describe", "is_zip"]

_OURS = "geodamage wrote it"
_OUTPUT_MARKERS = ("scenario.json", "contact-sheet.png")
_CHIP_FOLDERS = {"chip": "chips", "pre_chip": "pre", "mask": "masks", "label": "unlabelled"}
_CLUTTER = re.compile(r"\._.*|\.DS_Store|__MACOSX|\.git|\..*geodamage|\.draft-.*")
_UNUSABLE = {
    (".part", ".crdownload", ".download", ".partial"): "its download is not finished",
    (".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".tif.gz"): "it must be unpacked first",
    (".sid", ".ecw", ".pmtiles", ".heic", ".dng"): "it must be converted to GeoTIFF first",
}


def is_zip(path: str) -> bool:
    return places.shown(path).lower().endswith(".zip")


def _walk(folder: str, seen: set[str], found: list[Found]) -> Iterator[str]:
    """Yield the files below a folder, through links, but never one folder twice."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise ImageryError(f"Cannot list {folder} ({error.strerror}); move it away.") from None
    for entry in entries:
        if _CLUTTER.fullmatch(entry.name):
            continue
        if entry.name.startswith("."):
            found.append(Found.other(entry.path, "it is hidden"))
        elif not os.path.exists(entry.path):
            found.append(Found.other(entry.path, "it is a link to something that is missing"))
        elif entry.is_dir():
            yield from _walk(entry.path, seen, found)
        else:
            yield from _unzipped(entry.path)


def _unzipped(path: str) -> Iterator[str]:
    if not is_zip(path):
        yield path
        return
    for member in places.zip_members(path):
        if not any(map(_CLUTTER.fullmatch, member.rpartition("}/")[2].split("/"))):
            yield from _unzipped(member)


def _written_beside(record_path: str) -> list[str]:
    """Return the names that we wrote beside a run.json or a dataset.json, if it is one of ours."""
    try:
        record = json.loads(places.read_bytes(record_path))
        if "geodamage" in record.get("versions", ()):
            return [*map(str, record["files"]), "run.json"]
        if "geodamage" in record:
            return [name for column, name in _CHIP_FOLDERS.items() if column in record["columns"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    return []


def _is_our_marker(path: str) -> bool:
    return not path.endswith(".json") or b'"geodamage"' in places.read_bytes(path, 4096)


def _without_our_outputs(root: str, paths: list[str], found: list[Found]) -> list[str]:
    ours: set[str] = set()
    for path in paths:
        folder = folder_of(path)
        name = path[len(folder) :]
        is_root = os.path.normpath(folder) == os.path.normpath(root)
        if name in ("run.json", "dataset.json"):
            ours |= {folder + written for written in _written_beside(path)}
        elif name in _OUTPUT_MARKERS and not is_root and _is_our_marker(path):
            ours.add(folder[:-1])
        elif name.endswith(".html"):
            ours.add(path.removesuffix(".html") + "-tiles")
    if not ours:
        return paths
    others, present = [], {}
    for path in paths:
        above = (path[: end.start()] for end in re.finditer(r"[/\\]|$", path))
        if output := next((place for place in above if place in ours), None):
            present[output] = Found.other(output, _OURS)
        else:
            others.append(path)
    found += present.values()
    return others


def describe(rasters: Sequence[Found], beside: Sequence[str], area: Area) -> list[Found]:
    """Add to rasters what the catalogs and sidecars among the files `beside` them say.

    Returns the other rasters that those catalogs name.
    """
    documents = [
        path
        for path in beside
        if path.lower().endswith((".json", ".geojson"))
        and b'"stac_version"' in places.read_bytes(path, 2**20)
    ]
    listed: dict[str, Found] = {}
    if documents:
        from .stac import Catalogs

        catalogs = Catalogs(area, {places.absolute(path) for path in beside})
        # A collection hands its licence down, so it is read before its items.
        documents.sort(
            key=lambda path: (not re.search("catalog|collection", path[-30:]), len(path))
        )
        for path in documents:
            listed |= {places.absolute(file.path): file for file in catalogs.rasters(path)}
    sidecars = Sidecars(set(beside) - set(documents))
    for file in rasters:
        if entry := listed.pop(places.absolute(file.path), None):
            file.take_over(entry)
        sidecars.describe(file)
    return list(listed.values())


def _why_no_raster(path: str) -> str:
    reasons = (why for suffixes, why in _UNUSABLE.items() if path.lower().endswith(suffixes))
    return next(reasons, NO_RASTER)


def contents(root: str, area: Area) -> list[Found]:
    """Return every file in a folder or a zip. Those that are no raster are left out already."""
    others: list[Found] = []
    paths = list(_walk(root, set(), others) if os.path.isdir(root) else _unzipped(root))
    tile_folders, paths = find_tiles(_without_our_outputs(root, paths, others))
    rasters = [Found(path) for path in paths if is_raster(path)]
    rasters += [Found(tiles.path, tiles=tiles) for tiles in tile_folders]
    above = len(places.parts(root))
    for file in rasters:
        file.depth = len(file.parts) - above
    others += [Found.other(path, _why_no_raster(path)) for path in paths if not is_raster(path)]
    absent = describe(rasters, paths, area)
    if not rasters:
        unusable = [file for file in (*absent, *others) if file.reason != NO_RASTER]
        detail = f" ({unusable[0].name} is left out: {unusable[0].reason})" if unusable else ""
        raise ImageryError(
            f"{places.shown(root)} holds no raster{detail}; give a folder of GeoTIFF, JPEG or PNG "
            "files, or name a catalog or a list of URLs itself."
        )
    return [*rasters, *absent, *others]
