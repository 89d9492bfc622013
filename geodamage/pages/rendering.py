"""HTML pages that need no network, and in which users' text stays text."""

from __future__ import annotations

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

import msgspec

from ..palette import title

if TYPE_CHECKING:
    import folium
    import jinja2

__all__ = ["MapPage", "asset", "file_name", "offline_map", "render"]

_MAP_OPTIONS: dict[str, Any] = {"maxZoom": 26, "zoomSnap": 0.25, "fadeAnimation": False}
_MAP_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{head}
<body style="margin: 0"><div id="map" style="position: fixed; inset: 0"></div>
<script>
var map = L.map("map", {options}).setView([0, 0], 1);
"""


def file_name(path: str) -> str:
    """Return a path without its folders, which are no business of a page that is passed on."""
    return PureWindowsPath(path).name


def asset(name: str) -> str:
    return (files(__package__) / "web" / name).read_text("utf-8")


@cache
def _templates() -> jinja2.Environment:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "words": title,
        "file_name": file_name,
        "number": lambda value: f"{value:,.0f}",
    }
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def _json(value: Any) -> bytes:
    """Return JSON that is safe inside a script element. NaN and infinity become null."""
    text = msgspec.json.encode(value, enc_hook=lambda number: number.tolist())
    return text.replace(b"<", b"\\u003c")


@dataclass(frozen=True)
class MapPage:
    """A map that carries Leaflet within it, and runs scripts from `web/` on some data."""

    heading: str
    scripts: Sequence[str]
    data: dict[str, Any]

    def _head(self) -> str:
        leaflet = files("xstatic.pkg.leaflet") / "data"
        library = (leaflet / "leaflet.js").read_text("utf-8").partition("//# sourceMappingURL")[0]
        style = (leaflet / "leaflet.css").read_text("utf-8") + asset("map.css")
        return (
            f"<title>{html.escape(self.heading)}</title>"
            f"<style>{style}</style><script>{library}</script>"
        )

    def _program(self, map_name: str) -> list[bytes]:
        """Return the script in pieces, since joining them would copy all the data."""
        code = "\n".join(asset(name) for name in ("common.js", *self.scripts))
        start = f"(function (map, data) {{\n{code}\n}})({map_name}, "
        return [start.encode(), _json(self.data), b");"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. Importing folium for this would cost more than a small map does."""
        start = _MAP_PAGE.format(head=self._head(), options=_json(_MAP_OPTIONS).decode())
        with open(path, "wb") as file:
            file.writelines([start.encode(), *self._program("map"), b"\n</script>\n</html>\n"])

    def to_folium(self) -> folium.Map:
        """Return the same map as a folium map, to which a program can add layers of its own."""
        import folium

        page = folium.Map(tiles=None, **_MAP_OPTIONS)
        page.default_js = []
        page.default_css = []
        page.glyphicons_css = ""
        head = self._head()
        program = b"".join(self._program(page.get_name())).decode()

        def verbatim(text: str) -> folium.Element:
            # Folium treats an element's text as a template, so the data goes in as a value.
            element: Any = folium.Element("{{ this.text }}")
            element.text = text
            return element

        class Program(folium.MacroElement):
            def render(self: Any, **_: Any) -> Any:
                self.get_root().header.add_child(verbatim(head), name="geodamage")
                self.get_root().script.add_child(verbatim(program), name="geodamage")

        page.add_child(Program())
        return page


def offline_map(heading: str, scripts: Sequence[str], data: dict[str, Any]) -> MapPage:
    return MapPage(heading, scripts, data)
