"""Tells the files of an earlier `crop` from the user's own, which it must never replace."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from ..errors import LayerError, OutputError
from ..formats.folders import check_folder, recover
from ..layers import LayerOptions, read_layer
from ..versions import require_readable
from .manifest import FORMAT

__all__ = ["claim_folder"]

_RECORDS = ("dataset.json", "manifest.gpkg", "manifest.csv")
_IMAGE_SUFFIX = re.compile(r"\.(tif|png|pgw|jpg|jgw)(\.aux\.xml|\.ovr)?$")
_LEFT_BY_FILE_BROWSERS = (".DS_Store", "Thumbs.db", "desktop.ini")


def claim_folder(folder: Path, extras: Collection[str], inputs: Iterable[str]) -> list[str]:
    """Return the names in a folder that a run replaces: its own, and those of an earlier run.

    `extras` are what it writes beside `chips` and the records. The run is refused if any of the
    names is, or holds, an input or a file that `crop` did not write.
    """
    recover(folder)
    earlier = _earlier_files(folder)
    names = sorted({*_RECORDS, "chips", *extras, *(path.split("/")[0] for path in earlier)})
    check_folder(folder, names, True, inputs)
    for name in names:
        for path in (folder / name, *(folder / name).rglob("*")):
            is_known = _without_suffix(path.relative_to(folder).as_posix()) in earlier
            if path.is_file() and not is_known and path.name not in _LEFT_BY_FILE_BROWSERS:
                raise OutputError(
                    f"{path} was not made by geodamage crop, and this run would delete it; "
                    "move it away, or choose another -o."
                )
    return names


def _without_suffix(path: str) -> str:
    """Return the name that a chip shares with its world file and other sidecars."""
    return _IMAGE_SUFFIX.sub("", path)


def _earlier_files(folder: Path) -> set[str]:
    """Return the paths that the folder's own records account for."""
    try:
        facts = json.loads((folder / "dataset.json").read_bytes())
        require_readable(folder, facts["format"], FORMAT, OutputError)
        table = {"chips": "manifest", "tiles": "tiles"}[facts["kind"]]
        frame = read_layer(folder / f"{table}.gpkg", LayerOptions(layer=table))
        columns = [name for name in ("chip", "pre_chip", "mask") if name in facts["columns"]]
        images = [path for column in columns for path in frame[column].dropna()]
    except (OSError, ValueError, KeyError, TypeError, LayerError):
        return set()
    paths = {*_RECORDS, f"{table}.gpkg"}
    # A manifest can be edited, so it may name only files in the folders that crop writes.
    paths |= {_without_suffix(p) for p in images if re.match("(chips|pre|masks|unlabelled)/", p)}
    # Early folders do not say which annotations they have.
    kinds = facts.get("annotations", ("coco", "voc"))
    annotations = set()
    if "coco" in kinds:
        annotations |= {f"coco{split}.json" for split in ("", "-train", "-val", "-test")}
    if "voc" in kinds:
        annotations |= {f"{PurePosixPath(path).stem}.xml" for path in images}
    present = (name for name in annotations if (folder / "annotations" / name).exists())
    return paths | {f"annotations/{name}" for name in present}
