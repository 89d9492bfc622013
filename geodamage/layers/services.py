"""A layer's URL as a local file: a download, or the pages of a web service joined."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from ..errors import LayerError
from ..files import writing
from ..geodesy import WGS84
from ..remote import cache_folder, digest, display_name, download, store
from .ground import Ground

__all__ = ["Fetched", "fetch_layer"]

_ARCGIS_LAYER = re.compile(r"(.*/(?:Feature|Map)Server/\d+)(/query)?/?", re.IGNORECASE)
_ARCGIS_SERVICE = re.compile(r".*/(Feature|Map)Server/?", re.IGNORECASE)
_OGC_ITEMS = re.compile(r".*/collections/[^/]+/items(\.\w+)?/?")


@dataclass(frozen=True)
class Fetched:
    files: list[Path]
    not_sent: int = 0
    """How many rows the server kept back because they lie elsewhere."""


def fetch_layer(url: str, ground: Ground | None) -> Fetched:
    path = urlsplit(url).path
    if layer := _ARCGIS_LAYER.fullmatch(path):
        return _arcgis(urlsplit(url)._replace(path=f"{layer[1]}/query").geturl(), ground)
    if _OGC_ITEMS.fullmatch(path):
        return _ogc_features(url, ground)
    if _ARCGIS_SERVICE.fullmatch(path):
        raise LayerError(
            f"{display_name(url)} is a service, not a layer; add the layer's number, such as /0."
        )
    if path.lower().endswith(".shp"):
        raise LayerError(
            f"{display_name(url)} is only one of a Shapefile's files; give the URL of a zip that "
            "holds them all, or download them first."
        )
    return Fetched([download(url, LayerError)])


def _query(url: str) -> dict[str, Any]:
    return dict(parse_qsl(urlsplit(url).query))


def _with_query(url: str, query: dict[str, Any]) -> str:
    return urlsplit(url)._replace(query=urlencode(query)).geturl()


def _extent(ground: Ground) -> str:
    return ",".join(f"{value:.6f}" for value in ground.extent(WGS84))


def _page(url: str) -> dict[str, Any]:
    path = download(url, LayerError)
    try:
        page = dict(json.loads(path.read_bytes()))
        if not {"features", "count", "error"} & page.keys():
            raise ValueError
    except (ValueError, TypeError):
        raise LayerError(
            f"{display_name(url)} did not answer with GeoJSON; check the address in a browser."
        ) from None
    if "error" in page:  # ArcGIS reports errors in a page whose HTTP status is 200.
        raise LayerError(
            f"{display_name(url)} answered with the error {page['error'].get('code')}; "
            "check the address and any token, or export the layer to a file."
        )
    return page


def _saved(url: str, features: list[Any], total: int) -> Fetched:
    path = cache_folder() / "layers" / f"{digest(url)}.geojson"
    with writing(path):
        store(path, [json.dumps({"type": "FeatureCollection", "features": features}).encode()])
    return Fetched([path], max(total - len(features), 0))


def _arcgis(url: str, ground: Ground | None) -> Fetched:
    """Page through an ArcGIS layer, which sends only a thousand or two rows at a time."""
    query = {"where": "1=1", "outFields": "*", **_query(url), "outSR": 4326, "f": "geojson"}
    total = _page(_with_query(url, query | {"returnCountOnly": "true", "f": "json"})).get(
        "count", 0
    )
    if ground and "geometry" not in query:
        query |= {"geometry": _extent(ground), "geometryType": "esriGeometryEnvelope", "inSR": 4326}
    features: dict[str, Any] = {}
    offset, step, previous = 0, 1, None
    while True:
        # A server that cannot page refuses even an offset of 0.
        page = _page(_with_query(url, query | {"resultOffset": offset} if offset else query))
        if (previous and page["features"] == previous) or offset > total:
            raise LayerError(
                f"{display_name(url)} sends only its first {len(features):,} rows; "
                "export the layer to a file."
            )
        previous = page["features"]
        features |= {json.dumps(feature): feature for feature in previous}
        # Some servers say that more rows follow at the top, and others under "properties".
        notes = page | (page.get("properties") or {})
        if not notes.get("exceededTransferLimit"):
            return _saved(_with_query(url, query), list(features.values()), total)
        # Pages of a search by place may be short, or empty. The longest is a safe step.
        step = max(step, len(previous))
        offset += step


def _ogc_features(url: str, ground: Ground | None) -> Fetched:
    """Follow the `next` links of an OGC API Features collection."""
    query = {"f": "json", "limit": 1000, **_query(url)}
    total = _page(_with_query(url, query | {"limit": 1})).get("numberMatched", 0)
    if ground:
        query.setdefault("bbox", _extent(ground))
    addresses = [_with_query(url, query)]
    features = []
    for address in addresses:
        page = _page(address)
        features += page["features"]
        links = [link["href"] for link in page.get("links", []) if link.get("rel") == "next"]
        if links and page["features"] and urljoin(address, links[0]) not in addresses:
            addresses.append(urljoin(address, links[0]))
    return _saved(addresses[0], features, total)
