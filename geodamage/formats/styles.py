"""QGIS layer styles, as QML."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import shapely

from ..palette import (
    GRADE_COLOURS,
    GRADES,
    NOT_A_BUILDING,
    NOT_ASSESSED,
    NOT_ASSESSED_COLOUR,
    VERDICTS,
    rgb,
    title,
)

__all__ = [
    "buildings_style",
    "categories",
    "is_points",
    "options",
    "outline_style",
    "qml",
    "reviews_style",
]


def qml(style: Element) -> str:
    return tostring(style, "unicode")


def is_points(geometries: np.ndarray) -> bool:
    """Tell whether most of some geometries have no area."""
    present = geometries[~shapely.is_missing(geometries)]
    return bool(2 * np.count_nonzero(shapely.get_dimensions(present) == 0) > len(present))


def options(parent: Element, values: dict[str, str]) -> None:
    table = SubElement(parent, "Option", type="Map")
    for name, value in values.items():
        SubElement(table, "Option", name=name, value=value, type="QString")


def _rgba(colour: str, alpha: int = 255) -> str:
    return ",".join(map(str, (*rgb(colour), alpha)))


def _symbol(parent: Element, name: str, colour: str, points: bool, fill: str = "solid") -> None:
    symbol = SubElement(parent, "symbol", name=name, type="marker" if points else "fill", alpha="1")
    if points:
        shape = "circle" if fill == "solid" else "cross_fill"
        values = {
            "name": shape,
            "color": _rgba(colour),
            "outline_color": "255,255,255,255",
            "size": "2.8",
        }
    else:
        inside = _rgba(colour, 170) if fill == "solid" else "190,190,190,255"
        values = {
            "color": inside,
            "style": fill,
            "outline_color": _rgba(colour),
            "outline_width": "0.4",
        }
    options(
        SubElement(
            symbol, "layer", {"class": "SimpleMarker" if points else "SimpleFill", "enabled": "1"}
        ),
        values,
    )


def categories(field: str, classes: Sequence[str], colours: Sequence[str], points: bool) -> Element:
    """Return a style with a colour a value. What was not assessed is hatched, or a cross."""
    root = Element("qgis", version="3.16.0", styleCategories="Symbology|Forms")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    listed, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    # The empty value stands for every other one, so that a mistyped grade does not vanish.
    for index, (value, colour) in enumerate(
        zip([*classes, ""], [*colours, "#ffffff"], strict=True)
    ):
        SubElement(
            listed,
            "category",
            value=value,
            symbol=str(index),
            label=title(value or "other"),
            render="true",
        )
        fill = {NOT_ASSESSED: "diagonal_x", NOT_A_BUILDING: "no", "": "no"}.get(value, "solid")
        _symbol(symbols, str(index), colour, points, fill)
    return root


def _with_verdict_list(style: Element, field: str) -> Element:
    widget = SubElement(
        SubElement(SubElement(style, "fieldConfiguration"), "field", name=field),
        "editWidget",
        type="ValueMap",
    )
    config = SubElement(SubElement(widget, "config"), "Option", type="Map")
    choices = SubElement(config, "Option", type="List", name="map")
    for verdict in VERDICTS:
        options(choices, {verdict: verdict})
    return style


def buildings_style(
    geometries: np.ndarray, task: str, classes: Sequence[str], colours: Sequence[str]
) -> Element:
    """Colour buildings by their final grade or, with no grades, by another task's class."""
    column = "final_damage" if task == "damage" else task
    rest = [NOT_ASSESSED, NOT_A_BUILDING] if task == "damage" else [NOT_ASSESSED]
    style = categories(
        f"coalesce(\"{column}\", '{NOT_ASSESSED}')",
        [*classes, *rest],
        [*colours, *[NOT_ASSESSED_COLOUR] * len(rest)],
        is_points(geometries),
    )
    return _with_verdict_list(style, "final_damage")


def reviews_style() -> Element:
    return _with_verdict_list(categories("verdict", GRADES, GRADE_COLOURS, points=True), "verdict")


def outline_style(colour: str) -> Element:
    root = Element("qgis", version="3.16.0", styleCategories="Symbology")
    symbols = SubElement(SubElement(root, "renderer-v2", type="singleSymbol"), "symbols")
    _symbol(symbols, "0", colour, points=False, fill="no")
    return root
