"""Reads xBD: `images/` and `labels/`, at any depth, as downloaded or as GeoTIFFs."""

from __future__ import annotations

import csv
import json
from pathlib import Path

import numpy as np
import shapely

from ..errors import DatasetError
from ..imagery import RASTER_SUFFIXES
from .samples import Sample
from .splits import places_by_distance

__all__ = ["read_xbd"]

_POST = "_post_disaster"
_GSD = 0.48
_PLACE_M = 700
_FOLDER_SPLITS = {"test": "test", "hold": "test"}


def read_xbd(folder: Path) -> list[Sample]:
    """Return a sample a scene. `scenes.csv`, if present, gives places and splits."""
    images = {
        path.stem: path
        for path in sorted(folder.rglob("*_disaster.*"))
        if path.parent.name == "images" and path.suffix.lower() in RASTER_SUFFIXES
    }
    labels = {path.stem: path for path in folder.rglob(f"labels/*{_POST}.json")}
    names = sorted(
        {stem.removesuffix(_POST) for stem in [*images, *labels] if stem.endswith(_POST)}
    )
    listed = {}
    if (folder / "scenes.csv").exists():
        with open(folder / "scenes.csv", newline="", encoding="utf-8-sig") as file:
            listed = {row["scene"]: row for row in csv.DictReader(file)}
    read = []
    for name in names:
        for found, kind in ((images, "image"), (labels, "label file")):
            if name + _POST not in found:
                raise DatasetError(
                    f"{name}{_POST} has no {kind} in {folder}; add it or remove the scene."
                )
        read.append(_read_labels(labels[name + _POST]))
    places = places_by_distance(
        np.array([position for *_, position in read]).reshape(-1, 2), _PLACE_M
    )
    samples = []
    for name, (outlines, grades, position), place in zip(names, read, places, strict=True):
        image, row = images[name + _POST], listed.get(name, {})
        event = name.rpartition("_")[0]
        samples.append(
            Sample(
                image=image,
                pre=images.get(f"{name}_pre_disaster"),
                place=row.get("place") or f"{event}-{place}",
                event=event,
                split=row.get("split") or _FOLDER_SPLITS.get(image.parent.parent.name, "train"),
                located=bool(row.get("crs", np.isfinite(position).all())),
                features=outlines,
                labels=[None if grade == "un-classified" else grade for grade in grades],
                originals=list(grades),
                gsd=_GSD,
            )
        )
    return samples


def _read_labels(path: Path) -> tuple[np.ndarray, list[str], np.ndarray]:
    try:
        features = json.loads(path.read_bytes())["features"]
        outlines = shapely.from_wkt(np.array([f["wkt"] for f in features["xy"]], object))
        grades = [f["properties"]["subtype"] for f in features["xy"]]
        corners = shapely.get_coordinates(
            shapely.from_wkt([f["wkt"] for f in features.get("lng_lat", [])])
        )
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError):
        raise DatasetError(f"{path} is not an xBD label file; fetch it again.") from None
    position = corners.mean(axis=0) if len(corners) else np.full(2, np.nan)
    return shapely.make_valid(outlines, method="structure"), grades, position
