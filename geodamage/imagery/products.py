"""Which of a delivery's rasters are pictures of the ground, and which is the best of each."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import ImageryError
from . import places
from .dates import FOLDER
from .found import Found, kept, opened
from .overlaps import differ, overlaps
from .scene import is_fine

__all__ = ["leave_out_non_pictures", "leave_out_twins", "leave_out_vrt_repeats", "named_as"]

_THUMBNAIL = "it is a thumbnail"
_ELEVATION = "it is an elevation model or another measurement, not a picture"
_MASK = "it is a mask or a map of classes, not a picture"
_BY_NAME = {
    _THUMBNAIL: "browse thumb thumbs thumbnail thumbnails preview quicklook",
    _ELEVATION: "dsm dtm dem ndsm chm elevation hillshade ndvi ndwi thermal",
    _MASK: "mask masks udm label labels",
}
_WORDS = {word: reason for reason, words in _BY_NAME.items() for word in words.split()}
_FALSE_COLOUR = {"cir", "nir", "ned", "irg", "nrg", "infrared", "false", "ms", "analytic"}
_PRODUCT_WORDS = re.compile(
    r"(?<![a-z])(visual|rgb|rgbn|tci|pan|panchromatic|ms|mul|pms|psh|p|analytic|cir|nir)(?![a-z])"
)
_MOST_CLASSES = 12
_COVERED = 0.9


def named_as(file: Found) -> str | None:
    """Return what a file's name, or the folders that hold it in the delivery, suggest it is."""
    folders = file.parts[-1 - min(max(file.depth - 1, 0), 2) : -1]
    words = {*file.words, *re.findall("[a-z]+", " ".join(folders).lower())}
    return next((reason for word, reason in _WORDS.items() if word in words), None)


def leave_out_vrt_repeats(files: Sequence[Found]) -> None:
    """Use a VRT's tiles, which have their own dates, unless the VRT adds bands or a CRS to them."""
    by_path = {file.raster.path: file for file in opened(files)}
    for file in opened(files):
        behind = [path for path in file.raster.behind if not path.endswith((".ovr", ".msk"))]
        tiles = [by_path[path] for path in behind if path in by_path]
        if not tiles:
            continue
        source, tile = file.raster, tiles[0].raster
        adds = (source.grid.crs and not tile.grid.crs) or source.band_count > tile.band_count
        if adds:
            for part in tiles:
                part.leave_out("a VRT file includes it", is_imagery=False)
        elif len(tiles) == len(behind) and not file.named:
            file.leave_out("it only repeats other files", is_imagery=False)


def _is_measurement(file: Found) -> bool:
    return file.raster.band_count == 1 and np.dtype(file.raster.dtype).kind in "if"


def _is_mask(file: Found) -> bool:
    source = file.raster
    if source.band_count > 1:
        return False
    if source.palette and len(set(source.palette)) <= _MOST_CLASSES:
        return True
    step = max(source.grid.width, source.grid.height) // 256 + 1
    shape = (source.grid.height // step + 1, source.grid.width // step + 1)
    return len(np.unique(source.read_tagged(source.grid.box, shape)[0][0])) <= _MOST_CLASSES


def _why_no_picture(file: Found, has_colour: bool, says_grey: bool) -> str | None:
    source = file.raster
    if source.band_count > 1 or says_grey:
        return None
    if name := named_as(file):
        return name
    if _is_measurement(file) and (has_colour or not file.named):
        return _ELEVATION
    return _MASK if (has_colour or source.palette) and _is_mask(file) else None


def _is_reduced(file: Found, other: Found) -> bool:
    return file.raster.grid.gsd > 1.5 * other.raster.grid.gsd


def leave_out_non_pictures(files: Sequence[Found], says_grey: bool, required: bool) -> None:
    """Leave out elevation, masks, thumbnails, and photos that lie among georeferenced rasters.

    `says_grey` is true if the user has said that one band is the picture. Unless a picture is
    `required`, files stay if there is nothing else.
    """
    rasters = opened(files)
    has_colour = any(file.raster.band_count > 1 and not named_as(file) for file in rasters)
    reasons = {f: _why_no_picture(f, has_colour, says_grey and not has_colour) for f in rasters}
    plain = [file for file in rasters if not reasons[file] and not named_as(file)]
    placed = [file for file in plain if not file.raster.is_photo]
    # A word in the name of a colour image may be chance, so it counts only where it loses nothing.
    suspects = [file for file in rasters if not reasons[file] and named_as(file)]
    on_ground = [file for file in suspects if not file.raster.is_photo]
    covered = {
        file
        for file, other, share in overlaps(on_ground, placed)
        if share > 0.2 and (named_as(file) != _THUMBNAIL or _is_reduced(file, other))
    }
    has_crs = any(file.raster.grid.crs for file in placed)
    for file in suspects:
        lacks_crs = file.raster.grid.crs is None and has_crs
        if file in covered or lacks_crs or (plain and file.raster.is_photo):
            reasons[file] = named_as(file)
    if any(not reasons[file] and not file.raster.is_photo for file in rasters):
        for file in rasters:
            if file.raster.is_photo and not reasons[file]:
                if file.named:
                    raise ImageryError(
                        f"{file.name} has no georeferencing, so it cannot join the other rasters; "
                        "give it alone or leave it out."
                    )
                reasons[file] = "it has no georeferencing, unlike the other rasters"
    if required or not all(reasons.get(file) for file in kept(files)):
        for file, reason in reasons.items():
            if reason:
                file.leave_out(reason, is_imagery=False)


def _product_rank(file: Found) -> int:
    """Return 0 for an 8-bit true-colour image, and more the further a product is from that."""
    source = file.raster
    if source.band_count == 1 and not source.palette:
        return 3
    if not source.colours or file.words & _FALSE_COLOUR:
        return 2
    return 0 if source.is_8_bit else 1


def _family(file: Found) -> str:
    path = os.path.splitext(places.shown(places.absolute(file.path)))[0].lower()
    return re.sub(r"[\W_]+", "", _PRODUCT_WORDS.sub("", path))


def _are_twins(file: Found, other: Found) -> bool:
    """Tell whether two products come from the same acquisition."""
    mine, theirs = file.taken, other.taken
    if mine and theirs and (mine.last < theirs.first or theirs.last < mine.first):
        return False
    same_day = mine and theirs and mine.day and mine.day == theirs.day and mine.origin != FOLDER
    if same_day or _family(file) == _family(other) or (file.item and file.item == other.item):
        return True
    return not differ(other.raster, file.raster)


def leave_out_twins(files: Sequence[Found]) -> None:
    """Leave out grey, false-colour and multispectral products where a better one is at hand."""
    rasters = [file for file in opened(files) if not file.raster.is_photo]
    ranks = {file: _product_rank(file) for file in rasters}
    if len(set(ranks.values())) < 2:
        return
    covered: dict[Found, float] = defaultdict(float)
    for file, other, share in overlaps([file for file in rasters if ranks[file]], rasters):
        is_better = (not is_fine(other.raster), ranks[other]) < (
            not is_fine(file.raster),
            ranks[file],
        )
        if is_better and ranks[other] != ranks[file] and _are_twins(file, other):
            covered[file] += share
    for file, share in covered.items():
        if share >= _COVERED:
            kind = "grey (panchromatic)" if ranks[file] == 3 else "multispectral"
            file.leave_out(f"it is the {kind} twin of a better image")
