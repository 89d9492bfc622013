"""The rasters of a STAC item, collection, static catalog or search API."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pystac
import shapely.geometry
from pystac.utils import make_absolute_href
from pystac_client import ItemSearch
from pystac_client.stac_api_io import StacApiIO

from .. import remote
from ..errors import ImageryError
from ..progress import track
from ..workers import in_threads
from . import places
from .area import Area, from_bbox
from .facts import facts_of
from .found import Found, is_raster
from .sidecars import folder_of

__all__ = ["Catalogs"]

MAX_SEARCH_ITEMS = 20_000
_CONNECTIONS = 8
_VAGUE_LICENCES = ("proprietary", "various", "other")
_VISUAL = {"visual", "rgb", "truecolor", "truecolour", "tci"}
_NO_IMAGERY = {"thumbnail", "overview", "preview", "browse", "metadata", "mask", "cloud", "clouds"}
_NO_IMAGERY |= {"udm", "elevation", "dem", "dsm", "dtm", "graphic", "labels", "saturation"}
_MALFORMED = (pystac.STACError, pystac.STACTypeError, ValueError, KeyError, TypeError, IndexError)

Document = dict[str, Any]


@dataclass(frozen=True)
class _Visit:
    """A document that is still to be read, and the licence of the collection above it."""

    href: str
    licence: str | None = None


class _CachedIO(StacApiIO):
    """Gives pystac-client our time-outs, messages and cache."""

    def request(
        self, href: str, method: str | None = None, headers: Any = None, parameters: Any = None
    ) -> str:
        from requests import Request

        if method == "POST":
            path = remote.download(href, ImageryError, headers, parameters or {})
        else:
            url = Request("GET", href, params=parameters).prepare().url or href
            path = remote.download(url, ImageryError, headers)
        return path.read_text("utf-8-sig")


def _links(document: Document, *relations: str) -> list[Document]:
    return [link for link in document.get("links", []) if link.get("rel") in relations]


def _resolve(href: str, base: str) -> str:
    """Return where a link leads. A relative link from a signed URL keeps that signature."""
    if href.startswith("file:"):
        return url2pathname(urlsplit(href).path)
    if "://" in href:
        return href
    if remote.is_url(base):
        address, _, query = base.partition("?")
        target = make_absolute_href(href, address)
        return f"{target}?{query}" if query and "?" not in target else target
    if places.outermost(base) != base:
        archive, _, member = base.rpartition("}/")
        return f"{archive}}}{make_absolute_href(href, f'/{member}')}"
    return os.path.normpath(os.path.join(os.path.dirname(base), href))


def _licence(fields: Document, links: Sequence[Document], inherited: str | None) -> str | None:
    name = str(fields.get("license") or "")
    if not name or (inherited and name.lower() in _VAGUE_LICENCES):
        return inherited
    if name.lower() in _VAGUE_LICENCES and links and remote.is_url(links[0]["href"]):
        name += f", see {remote.display_name(links[0]['href'])}"
    owners = [
        provider["name"]
        for provider in fields.get("providers") or []
        if {"licensor", "producer"} & set(provider.get("roles") or ["producer"])
    ]
    return f"{name} ({', '.join(owners)})" if owners else name


def _band_names(asset: pystac.Asset, item: pystac.Item) -> tuple[str | None, ...]:
    fields = asset.to_dict()
    bands = fields.get("eo:bands") or fields.get("bands") or item.properties.get("eo:bands") or []
    return tuple(
        band.get("common_name") or band.get("eo:common_name") or band.get("name") for band in bands
    )


class Catalogs:
    """Reads STAC documents, each one once, and follows only the links that an area needs.

    With `on_disk`, the files of a downloaded folder, links that lead to a server are not followed.
    """

    def __init__(self, area: Area, on_disk: set[str] | None = None) -> None:
        self._area = area
        self._on_disk = on_disk
        self._seen: set[str] = set()
        self._collections: dict[str, str | None] = {}

    def rasters(self, href: str) -> list[Found]:
        """Return every raster at or below a document. Those that are not needed are left out."""
        found: list[Found] = []
        level = [_Visit(href)]
        while level := [visit for visit in level if self._is_new(visit.href)]:
            visits, level = level, []
            documents = in_threads(self._read, [visit.href for visit in visits], _CONNECTIONS)
            documents = iter(track(documents, "catalog", len(visits)))
            for visit, document in zip(visits, documents, strict=True):
                try:
                    level += self._take(visit, document, found)
                except (*_MALFORMED, AttributeError, shapely.errors.ShapelyError):
                    raise _not_stac(visit.href) from None
        return found

    def _is_new(self, href: str) -> bool:
        key = places.absolute(href)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _exists(self, path: str) -> bool:
        if self._on_disk is not None:
            return places.absolute(path) in self._on_disk or os.path.exists(path)
        return not places.is_local(path) or os.path.exists(path)

    def _read(self, href: str) -> Document | None:
        if not self._exists(href):
            return None
        if places.is_cloud(href):
            raise ImageryError(f"{places.shown(href)} is a catalog; give its https:// address.")
        path = str(remote.download(href, ImageryError)) if remote.is_url(href) else href
        try:
            return dict(json.loads(places.read_bytes(path)))
        except (ValueError, TypeError):
            raise _not_stac(href) from None

    def _take(self, visit: _Visit, document: Document | None, found: list[Found]) -> list[_Visit]:
        """Add a document's own rasters to `found`, and return the documents below it."""
        if document is None:
            found.append(Found.other(visit.href, "a catalog names it, but it was not downloaded"))
            return []
        if document.get("type") == "Feature":
            found += self._of_item(document, visit)
            return []
        if "features" not in document and not {"stac_version", "links"} <= set(document):
            raise _not_stac(visit.href)
        visit = replace(
            visit, licence=_licence(document, _links(document, "license"), visit.licence)
        )
        extent = document.get("extent") or {}
        boxes = extent.get("spatial", {}).get("bbox", [])
        if boxes and not any(self._area.meets(from_bbox(box)) for box in boxes):
            start = extent.get("temporal", {}).get("interval", [[None]])[0][0]
            facts = facts_of({"datetime": start})
            found.append(Found(visit.href, "left-out", "it lies outside --aoi", facts=facts))
            return []
        items = self._search(visit.href, document)
        if items is None:
            links = _links(document, "child", "item")
            return [_Visit(_resolve(link["href"], visit.href), visit.licence) for link in links]
        for item in items:
            own = _links(item, "self")
            href = _resolve(own[0]["href"], visit.href) if own else visit.href
            found += self._of_item(item, replace(visit, href=href))
        return []

    def _search(self, href: str, document: Document) -> list[Document] | None:
        """Return the items of a list or an API, through all its pages, or None for a catalog."""
        is_page = "features" in document
        if is_page and not (remote.is_url(href) and _links(document, "next")):
            return list(document["features"])
        endpoints = [{"href": href}] if is_page else _links(document, "items", "search")
        if not endpoints or not remote.is_url(href):
            return None
        link = min(endpoints, key=lambda link: (link.get("rel") != "items", link.get("method", "")))
        url = _resolve(link["href"], href)
        search = ItemSearch(
            url,
            method=link.get("method", "GET"),
            stac_io=_CachedIO(),
            bbox=None if re.search("[?&](bbox|intersects)=", url) else self._area.bbox,
            limit=None if re.search("[?&]limit=", url) else 100,
        )
        items = list(islice(search.items_as_dicts(), MAX_SEARCH_ITEMS + 1))
        if len(items) > MAX_SEARCH_ITEMS:
            raise ImageryError(
                f"{places.shown(href)} lists over {MAX_SEARCH_ITEMS:,} items; "
                "give a smaller --aoi, or the address of one collection."
            )
        return items

    def _collection_licence(self, document: Document, base: str) -> str | None:
        """Return the licence of the collection that an item names, if that is within reach."""
        for link in _links(document, "collection"):
            href = _resolve(link["href"], base)
            if href not in self._collections and places.is_local(href) == places.is_local(base):
                try:
                    collection = self._read(href) or {}
                except ImageryError:
                    collection = {}
                self._collections[href] = _licence(collection, _links(collection, "license"), None)
            return self._collections.get(href)
        return None

    def _of_item(self, document: Document, visit: _Visit) -> Iterator[Found]:
        # Without links, pystac does not go to the network for the item's root.
        item = pystac.Item.from_dict({**document, "links": []}, migrate=False)
        footprint = from_bbox(item.bbox) if item.bbox else None
        if item.geometry:
            footprint = shapely.make_valid(shapely.geometry.shape(item.geometry))
        is_needed = self._area.meets(footprint)
        inherited = visit.licence
        if is_needed and not inherited:
            inherited = self._collection_licence(document, visit.href)
        files, visual = [], []
        for key, asset in item.assets.items():
            if not (is_raster(asset.href) or (asset.media_type or "").startswith("image/")):
                continue
            file = Found(
                self._nearest_copy(_resolve(asset.href, visit.href), visit.href),
                facts=facts_of(item.properties),
                band_names=_band_names(asset, item) or (key,),
                item=f"{places.shown(visit.href)}#{item.id}",
                footprint=footprint,
                licence=_licence(item.properties, _links(document, "license"), inherited),
            )
            words = set(re.findall("[a-z]+", " ".join([key, *(asset.roles or [])]).lower()))
            is_visual = bool(words & _VISUAL) and not words & {"thumbnail", "preview"}
            if words & _NO_IMAGERY and not is_visual:
                file.leave_out("its catalog calls it a thumbnail, mask or elevation model", False)
            elif not is_needed:
                file.leave_out("it lies outside --aoi")
            elif not self._exists(file.path):
                file.leave_out("a catalog names it, but it was not downloaded")
            elif is_visual:
                visual.append(file)
            files.append(file)
        if not files:
            yield Found.other(visit.href, "it is a catalog item that offers no raster")
        for file in files:
            if visual and file not in visual and file.role != "left-out":
                file.leave_out("a visual (true-colour) product of the same image is used")
            yield file

    def _nearest_copy(self, href: str, item: str) -> str:
        """Return the file beside a downloaded item, if its address still names the server's."""
        beside = folder_of(item) + places.parts(href)[-1]
        is_there = places.is_local(item) and not places.is_local(href) and self._exists(beside)
        return beside if is_there else href


def _not_stac(href: str) -> ImageryError:
    return ImageryError(
        f"{places.shown(href)} is neither a raster nor a valid STAC item, collection or catalog; "
        "check the path or address."
    )
