"""The features on each chip, as COCO JSON or Pascal VOC XML."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import shapely

from ..box import Box
from ..grid import Grid

__all__ = ["ANNOTATIONS", "Annotated"]


@dataclass(frozen=True)
class Annotated:
    """A chip and, in its pixel coordinates, its polygons with the indices of their classes."""

    path: str
    split: str | None
    grid: Grid
    objects: Sequence[tuple[shapely.Geometry, int]]

    def clipped(self) -> Iterable[tuple[shapely.Geometry, int, bool]]:
        """Yield each object as far as the chip shows it, and whether it is cut off."""
        frame = shapely.box(*self.grid.box.bounds)
        for shape, index in self.objects:
            if (part := shape.intersection(frame)).area > 0:
                yield part, index, not frame.covers(shape)


def write_coco(folder: Path, chips: Sequence[Annotated], classes: Sequence[str]) -> None:
    for split in dict.fromkeys(chip.split for chip in chips):
        images = []
        found: list[dict[str, Any]] = []
        for number, chip in enumerate(chips, 1):
            if chip.split != split:
                continue
            images.append(
                {
                    "id": number,
                    "file_name": chip.path,
                    "width": chip.grid.width,
                    "height": chip.grid.height,
                }
            )
            for shape, index, _ in chip.clipped():
                left, top, right, bottom = shape.bounds
                rings = [part.exterior for part in shapely.get_parts(shape) if part.area > 0]
                found.append(
                    {
                        "id": len(found) + 1,
                        "image_id": number,
                        "category_id": index + 1,
                        "segmentation": [
                            shapely.get_coordinates(ring)[:-1].round(2).ravel().tolist()
                            for ring in rings
                        ],
                        "bbox": [
                            round(value, 2) for value in (left, top, right - left, bottom - top)
                        ],
                        "area": round(shape.area, 2),
                        "iscrowd": 0,
                    }
                )
        categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
        document = {"info": {}, "images": images, "annotations": found, "categories": categories}
        (folder / (f"coco-{split}.json" if split else "coco.json")).write_text(json.dumps(document))


def _add(parent: Element, **values: object) -> Element:
    for tag, value in values.items():
        SubElement(parent, tag).text = re.sub(r"[\x00-\x08\x0b-\x1f]", " ", str(value))
    return parent


def write_voc(folder: Path, chips: Sequence[Annotated], classes: Sequence[str]) -> None:
    for chip in chips:
        path = PurePosixPath(chip.path)
        root = _add(Element("annotation"), folder=path.parent, filename=path.name)
        _add(SubElement(root, "size"), width=chip.grid.width, height=chip.grid.height, depth=3)
        for shape, index, cut_off in chip.clipped():
            left, top, right, bottom = Box.around(*shape.bounds).bounds
            thing = _add(
                SubElement(root, "object"), name=classes[index], truncated=int(cut_off), difficult=0
            )
            # VOC counts pixels from 1, and includes both ends.
            _add(
                SubElement(thing, "bndbox"),
                xmin=left + 1,
                ymin=top + 1,
                xmax=max(right, left + 1),
                ymax=max(bottom, top + 1),
            )
        ElementTree(root).write(folder / f"{path.stem}.xml", "utf-8")


ANNOTATIONS = {"coco": write_coco, "voc": write_voc}
