"""A QGIS print layout of one A4 page: title, map, legend with counts, scale and credits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement

from ..palette import NOT_A_BUILDING

__all__ = ["PrintLayout", "layout_element"]

# QGIS's numbers for the kinds of item.
_PAGE, _MAP, _LABEL, _LEGEND, _SCALE_BAR = "65638", "65639", "65641", "65642", "65646"
_ALIGN_LEFT, _ALIGN_RIGHT, _ALIGN_TOP = "1", "2", "32"
_FIT_SEGMENTS_TO_WIDTH = "1"


class _Place(NamedTuple):
    """A rectangle on the page, in millimetres from its top left corner."""

    left: float
    top: float
    width: float
    height: float


_MAP_PLACE = _Place(10, 28, 205, 154)
_SIDE_LEFT, _SIDE_WIDTH = 221, 66


@dataclass(frozen=True)
class PrintLayout:
    """The words on the page."""

    title: str
    subtitle: str
    layer: str
    """The name of the project's layer whose classes are explained and counted."""
    notes: Sequence[str] = ()
    """What a reader must know in order to trust the counts."""
    credits: Sequence[str] = ()


def layout_element(
    words: PrintLayout, layer_id: str, style: Element, bounds: Sequence[float], crs: Element | None
) -> Element:
    """Return the layout. Its counts are expressions, so they follow edits to the layer.

    `crs` is that of the map and its `bounds`. A photo has none, and gets no scale bar.
    """
    layout = Element("Layout", name="Damage map", units="mm", printResolution="200")
    _item(SubElement(layout, "PageCollection"), _PAGE, "page", _Place(0, 0, 297, 210))
    _label(layout, "title", _literal(words.title), _Place(10, 8, 277, 10), 20, bold=True)
    _label(layout, "subtitle", _literal(words.subtitle), _Place(10, 19, 277, 7), 10)
    frame = _map(layout, bounds)
    _legend(layout, layer_id, style)
    _counts(layout, layer_id, style)
    notes = _literal("\n\n".join(words.notes))
    _label(layout, "notes", notes, _Place(_SIDE_LEFT, 134, _SIDE_WIDTH, 48), 8)
    if crs is not None:
        frame.append(crs)
        _scale_bar(layout)
    credits = " ".join(f"{credit.rstrip('.')}." for credit in words.credits)
    _label(layout, "credits", _literal(credits), _Place(92, 185, 195, 20), 7)
    return layout


def _uuid(name: str) -> str:
    return f"{{{uuid5(NAMESPACE_URL, name)}}}"


def _item(parent: Element, kind: str, name: str, place: _Place, **settings: str) -> Element:
    return SubElement(
        parent,
        "LayoutItem",
        settings,
        type=kind,
        id=name,
        uuid=_uuid(name),
        position=f"{place.left},{place.top},mm",
        size=f"{place.width},{place.height},mm",
        zValue=str(len(parent)),
    )


def _font(points: float, bold: bool = False) -> str:
    return f"Arial,{points},-1,5,{75 if bold else 50},0,0,0,0,0"


def _literal(text: str) -> str:
    """Return text that a label shows as it is, even where it looks like an expression."""
    return text.replace("[%", "[% '[' %]%")


def _label(
    layout: Element,
    name: str,
    text: str,
    place: _Place,
    points: float,
    bold: bool = False,
    align: str = _ALIGN_LEFT,
) -> None:
    label = _item(layout, _LABEL, name, place, labelText=text, halign=align, valign=_ALIGN_TOP)
    label.set("margin", "0")
    SubElement(label, "LabelFont", description=_font(points, bold))
    SubElement(label, "FontColor", red="0", green="0", blue="0", alpha="255")


def _map(layout: Element, bounds: Sequence[float]) -> Element:
    left, bottom, right, top = bounds
    scale = max((right - left) / _MAP_PLACE.width, (top - bottom) / _MAP_PLACE.height)
    spare_x = (scale * _MAP_PLACE.width - (right - left)) / 2
    spare_y = (scale * _MAP_PLACE.height - (top - bottom)) / 2
    frame = _item(layout, _MAP, "map", _MAP_PLACE, frame="true")
    SubElement(
        frame,
        "Extent",
        xmin=str(left - spare_x),
        ymin=str(bottom - spare_y),
        xmax=str(right + spare_x),
        ymax=str(top + spare_y),
    )
    return frame


def _legend(layout: Element, layer_id: str, style: Element) -> None:
    place = _Place(_SIDE_LEFT, _MAP_PLACE.top, _SIDE_WIDTH, 54)
    sizes = {"boxSpace": "0", "symbolWidth": "7", "symbolHeight": "4"}
    legend = _item(layout, _LEGEND, "legend", place, map_uuid=_uuid("map"), **sizes)
    parts = SubElement(legend, "styles")
    heading = SubElement(parts, "style", name="subgroup")
    SubElement(heading, "styleFont", description=_font(11, bold=True))
    label = SubElement(parts, "style", name="symbolLabel", marginLeft="2")
    SubElement(label, "styleFont", description=_font(10))
    SubElement(parts, "style", name="symbol", marginTop="2")
    node = SubElement(SubElement(legend, "layer-tree-group"), "layer-tree-layer", id=layer_id)
    # The category with no value only catches mistyped grades.
    shown = [str(n) for n, category in enumerate(style.iter("category")) if category.get("value")]
    properties = SubElement(node, "customproperties")
    SubElement(properties, "property", key="legend/node-order", value=",".join(shown))


def _quoted(text: str) -> str:
    """Return a QGIS expression's string. The code of a percent sign cannot end the expression."""
    plain = text.replace("\\", "\\\\").replace("'", "''")
    return "'" + plain.replace("%", "' || char(37) || '") + "'"


def _counts(layout: Element, layer_id: str, style: Element) -> None:
    field = style.findall("renderer-v2")[0].attrib["attr"]
    classes = {
        category.attrib["label"]: f"{field} = {_quoted(category.attrib['value'])}"
        for category in style.iter("category")
        if category.attrib["value"] not in ("", NOT_A_BUILDING)
    }
    rows = {**classes, "All buildings": " OR ".join(classes.values())}
    numbers = [
        f"[% format_number(coalesce(aggregate('{layer_id}', 'count', 1, {condition}), 0), 0) %]"
        for condition in rows.values()
    ]
    _label(layout, "counts title", "Counts", _Place(_SIDE_LEFT, 84, _SIDE_WIDTH, 6), 11, bold=True)
    place = _Place(_SIDE_LEFT, 91, _SIDE_WIDTH, 42)
    _label(layout, "classes", _literal("\n".join(rows)), place, 10)
    _label(layout, "counts", "\n".join(numbers), place, 10, align=_ALIGN_RIGHT)


def _scale_bar(layout: Element) -> None:
    bar = _item(
        layout,
        _SCALE_BAR,
        "scale",
        _Place(10, 184, 78, 12),
        mapUuid=_uuid("map"),
        style="Single Box",
        unitType="meters",
        unitLabel="m",
        numMapUnitsPerScaleBarUnit="1",
        numSegments="2",
        numSegmentsLeft="0",
        segmentSizeMode=_FIT_SEGMENTS_TO_WIDTH,
        minBarWidth="25",
        maxBarWidth="65",
        height="2",
    )
    SubElement(bar, "scaleBarFont", description=_font(9))
