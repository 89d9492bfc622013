"""Tells which layout a data folder has, and reads it into samples."""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..chips.manifest import FORMAT as CROP_FORMAT
from ..errors import DatasetError
from ..imagery import RASTER_SUFFIXES, Source
from ..layers import LayerOptions, column_named, read_layer, usable
from ..layers.attributes import as_text
from ..layers.places import places
from ..layers.scales import convert
from ..versions import require_readable
from .samples import Sample
from .splits import places_by_distance
from .xbd import read_xbd

__all__ = ["Data", "read_data"]

log = logging.getLogger(__name__)
Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}
_LAYER_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".parquet")
_FLOODNET_WIDTH_M = 60.0
_SITE_SIDE = 20_000
_NAMED_PLACE_M, _CHIP_PLACE_M = 5000, 50


def read_data(
    data: Data, recipe: Mapping[str, Any], labelled: bool = True
) -> tuple[list[Sample], list[str]]:
    """Return the samples in some folders, and the classes of their masks if the data names them.

    `recipe` supplies the scale of images that state none, and how labels are read.
    """
    samples: list[Sample] = []
    classes: list[str] = []
    for path in map(Path, [data] if isinstance(data, str | os.PathLike) else data):
        if not path.exists():
            raise DatasetError(f"{path} does not exist; check the path.")
        if (path / "dataset.json").exists():
            found, named = _from_crop(path, labelled)
            if classes and named and named != classes:
                raise DatasetError(
                    f"{path} numbers its classes differently from the other data; "
                    "crop both together."
                )
            classes = named or classes
        else:
            found = _read_layout(path, recipe.get("label_field", ""))
        if not found:
            raise DatasetError(
                f"{path} is not a data set; give crop output, class folders, xBD, FloodNet, or "
                "rasters with outlines of the same name."
            )
        samples += found
    if events := recipe.get("events"):
        samples = [s for s in samples if not s.event or any(name in s.event for name in events)]
        if not samples:
            raise DatasetError(
                f"The data has no scene of {', '.join(events)}; change the recipe's events."
            )
    samples = [_adjusted(sample, recipe) for sample in samples]
    if recipe.get("absent"):
        # Bare outlines can teach a segmenter, but only masks can score it.
        samples = [
            sample if sample.mask else replace(sample, located=False)
            for sample in samples
            if sample.mask or sample.split == "train"
        ]
    return samples, classes


def _adjusted(sample: Sample, recipe: Mapping[str, Any]) -> Sample:
    if sample.event in recipe.get("test_only", ()):
        sample = replace(sample, split="test")
    if recipe.get("label_map") and sample.labels:
        labels = convert(sample.labels, recipe["label_map"])
        sample = replace(sample, labels=labels, originals=sample.originals or sample.labels)
    if sample.gsd is None and sample.ground_width is None:
        width = recipe.get("chip", {}).get("metres") if sample.is_chip else None
        sample = replace(
            sample, ground_width=width, gsd=None if width else recipe.get("gsd") or None
        )
    return sample


def _images(folder: Path) -> list[Path]:
    return sorted(
        p
        for p in folder.glob("*")
        if p.suffix.lower() in RASTER_SUFFIXES and not p.name.startswith(".")
    )


def _folders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*") if p.is_dir() and not p.name.startswith((".", "__")))


def _read_layout(path: Path, label_field: str) -> list[Sample]:
    if any(path.rglob("*_post_disaster.*")):
        return read_xbd(path)
    if frames := sorted(path.rglob("*-org-img")):
        return [sample for folder in frames for sample in _floodnet(folder)]
    rasters = [path] if path.is_file() else _images(path)
    if path.is_file() or any(
        raster.with_suffix(suffix).exists() for raster in rasters for suffix in _LAYER_SUFFIXES
    ):
        return [
            sample for raster in rasters for sample in _site(raster, label_field, len(rasters) == 1)
        ]
    return _class_folders(path)


def _floodnet(folder: Path) -> Iterator[Sample]:
    masks = folder.with_name(folder.name.replace("-org-img", "-label-img"))
    split = _SPLITS.get(folder.name.partition("-")[0], "train")
    for image in _images(folder):
        mask = masks / f"{image.stem}_lab.png"
        if not mask.exists():
            raise DatasetError(f"{image} has no mask {mask}; add it or remove the image.")
        yield Sample(
            image, place=image.stem, split=split, mask=mask, ground_width=_FLOODNET_WIDTH_M
        )


def _site(raster: Path, label_field: str, alone: bool) -> Iterator[Sample]:
    """Yield a raster with its outlines. A lone or huge one is cut into parts, each a place."""
    layer = next(
        (path for suffix in _LAYER_SUFFIXES if (path := raster.with_suffix(suffix)).exists()), None
    )
    if layer is None:
        raise DatasetError(
            f"{raster} has no outlines; put them beside it as {raster.stem}.gpkg or .geojson."
        )
    frame, grid = read_layer(layer), Source.open(str(raster)).grid
    if (frame.crs is None) != (grid.crs is None):
        raise DatasetError(f"Only one of {raster} and {layer} has a CRS; give both one.")
    shapes = usable(frame.geometry.to_numpy())
    frame = frame[pd.notna(shapes)]
    labels = as_text(frame[column_named(frame, label_field, "label_field")]) if label_field else []
    whole = Sample(
        raster,
        raster.stem,
        raster.stem,
        features=shapes[pd.notna(shapes)],
        features_crs=frame.crs and frame.crs.to_wkt(),
        labels=labels,
    )
    side = min(math.ceil(max(grid.width, grid.height) / (3 if alone else 1)), _SITE_SIDE)
    parts = [cell.clipped(grid.box) for cell in grid.box.cells(side)]
    yield from (
        [whole]
        if len(parts) == 1
        else (replace(whole, window=box, place=f"{raster.stem}-{n}") for n, box in enumerate(parts))
    )


def _named_position(image: Path) -> tuple[float, float]:
    """Return the longitude and latitude that a name such as 34.18_-118.11_x.jpg gives, or NaN."""
    named = re.match(r"-?(\d+\.\d+)[_, ]+-?(\d+\.\d+)", image.name)
    # Signs and hundreds are often lost from names. Dropping them can only join places.
    return (float(named[2]) % 100, float(named[1])) if named else (math.nan, math.nan)


def _places_of(images: list[Path], warn: bool) -> np.ndarray:
    grids = [Source.open(str(image)).grid for image in images]
    if all(grid.crs for grid in grids):
        return places(
            np.array(
                [
                    grids[0].outline_of(grid).buffer(_CHIP_PLACE_M / grids[0].gsd, 1)
                    for grid in grids
                ]
            )
        )
    positions = np.array([_named_position(image) for image in images])
    if warn and np.isnan(positions).any():
        log.warning(
            "Images such as %s have no position, so each counts as a place of its own.",
            images[np.isnan(positions[:, 0]).argmax()],
        )
    return places_by_distance(positions, _NAMED_PLACE_M)


def _class_folders(root: Path) -> list[Sample]:
    splits = {
        folder: _SPLITS[folder.name.lower()]
        for folder in _folders(root)
        if folder.name.lower() in _SPLITS
    } or {root: "train"}
    found = [
        (image, folder.name, split)
        for top, split in splits.items()
        for folder in _folders(top)
        for image in _images(folder)
    ]
    if not found:
        return []
    numbers = _places_of([image for image, *_ in found], warn=len(splits) == 1)
    return [
        Sample(image, f"{root.resolve().name}-{place}", split=split, labels=[label], is_chip=True)
        for (image, label, split), place in zip(found, numbers, strict=True)
    ]


def _from_crop(folder: Path, labelled: bool) -> tuple[list[Sample], list[str]]:
    try:
        facts = json.loads((folder / "dataset.json").read_bytes())
        require_readable(folder, facts["format"], CROP_FORMAT, DatasetError)
        tiled = facts["kind"] == "tiles"
    except (ValueError, KeyError, TypeError):
        raise DatasetError(
            f"{folder / 'dataset.json'} is not from geodamage crop; crop again."
        ) from None
    name = "tiles" if tiled else "manifest"
    frame = read_layer(folder / f"{name}.gpkg", LayerOptions(layer=name))
    frame, needed = frame[frame["chip"].notna()], "mask" if tiled else "label"
    if labelled and needed not in facts["columns"]:
        raise DatasetError(
            f"{folder} has no {needed}s; "
            f"crop it again with {'--points' if tiled else '--label-field'}."
        )
    columns = {column: as_text(frame[column]) for column in facts["columns"]}
    shapes, samples = usable(frame.geometry.to_numpy()), []
    for index in range(len(frame)):
        row = {column: values[index] for column, values in columns.items()}
        image, pre, mask = (
            folder / path if (path := row.get(column)) else None
            for column in ("chip", "pre_chip", "mask")
        )
        for file in filter(None, (image, pre, mask)):
            if not file.is_file():
                raise DatasetError(
                    f"{file} is in the manifest but missing; crop again, or delete its row."
                )
        assert image is not None
        sample = Sample(
            image,
            f"{folder.resolve().name}-{row['place']}",
            split=row.get("split") or "train",
            pre=pre,
            mask=mask,
            gsd=facts["gsd"],
            is_chip=not tiled,
            source=row.get("source") or "",
        )
        if not tiled:
            sample = replace(
                sample,
                labels=[row.get("label")],
                originals=[row.get("original_label") or row.get("label")],
            )
        if not tiled and frame.crs:
            sample = replace(
                sample, features=shapes[index : index + 1], features_crs=frame.crs.to_wkt()
            )
        samples.append(sample)
    return samples, facts["classes"] if tiled else []
