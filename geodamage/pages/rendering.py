"""HTML pages that need no network, and in which users' text stays text."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import PureWindowsPath
from typing import Any

import folium
import jinja2
from branca.element import Element, MacroElement

from ..palette import title

__all__ = ["asset", "offline_map", "render"]

_BASE_MAP = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "words": title,
    "file_name": lambda path: PureWindowsPath(path).name,
    "number": lambda value: f"{value:,.0f}",
}


def asset(name: str) -> str:
    return (files(__package__) / "web" / name).read_text("utf-8")


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


class _Verbatim(Element):
    """Branca treats an element's text as a template, which data must never be."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def render(self, **_: Any) -> str:
        return self.text


class _Program(MacroElement):
    def __init__(self, heading: str, scripts: Sequence[str], data: dict[str, Any]) -> None:
        super().__init__()
        self.heading, self.scripts = heading, scripts
        self.data = json.dumps(
            {"baseMap": _BASE_MAP, **data}, separators=(",", ":"), allow_nan=False
        ).replace("<", "\\u003c")

    def render(self: Any, **_: Any) -> Any:
        leaflet, page = files("xstatic.pkg.leaflet") / "data", self.get_root()
        library = (leaflet / "leaflet.js").read_text("utf-8").partition("//# sourceMappingURL")[0]
        style = (leaflet / "leaflet.css").read_text("utf-8") + asset("map.css")
        head = f"<title>{html.escape(self.heading)}</title><style>{style}</style>"
        head += f"<script>{library}</script>"
        page.header.add_child(_Verbatim(head), name="geodamage")
        code = "\n".join(asset(name) for name in ("common.js", *self.scripts))
        call = f"(function (map, data) {{\n{code}\n}})({self._parent.get_name()}, {self.data});"
        page.script.add_child(_Verbatim(call), name="geodamage")


def offline_map(heading: str, scripts: Sequence[str], data: dict[str, Any]) -> folium.Map:
    """Return a map that carries Leaflet within it, and runs scripts from `web/` on some data."""
    page = folium.Map(
        tiles=None, control_scale=True, max_zoom=26, zoom_snap=0.25, fade_animation=False
    )
    page.default_js, page.default_css, page.glyphicons_css = [], [], ""
    page.add_child(_Program(heading, scripts, data))
    return page
