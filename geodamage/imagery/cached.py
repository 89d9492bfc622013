"""A file on a web server, read in pieces that are kept on disk.

GDAL's own `/vsicurl/` keeps nothing between runs, and reports most network faults as a file that
it does not recognise. Here every byte is fetched once, and a fault keeps its true cause.
"""

from __future__ import annotations

import io
import json
import logging
import math
import threading
import time
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from .. import remote
from ..errors import ImageryError
from ..remote import RemoteError

__all__ = ["CachedFile", "FetchError", "ReadError", "Reader", "cached_file", "known", "probe"]

log = logging.getLogger(__name__)

PIECE = 2**17
_MOST_PIECES_AHEAD = 16
_REMEMBER_FAILURE_SECONDS = 60
_files: dict[str, CachedFile] = {}


class ReadError(ImageryError):
    """A raster's bytes cannot be read. The work done so far may hold once that is put right."""


class FetchError(ReadError):
    """A part of a raster is neither in the cache nor to be had from its server."""


def _folder(version: str) -> Path:
    return remote.cache_folder() / "rasters" / version


def _range(first: int, stop: int) -> dict[str, str]:
    return {"Range": f"bytes={first * PIECE}-{stop * PIECE - 1}", "Accept-Encoding": "identity"}


def _is_partial(response: Any) -> bool:
    return bool(response.status_code == HTTPStatus.PARTIAL_CONTENT)


def _size_and_stamp(response: Any) -> tuple[int | None, str]:
    """Return the whole file's size, and the server's mark of its version, as far as stated."""
    headers = response.headers
    size = headers.get("Content-Length", "")
    if _is_partial(response):
        size = headers.get("Content-Range", "").rpartition("/")[2]
    stamp = headers.get("ETag") or headers.get("Last-Modified", "")
    is_plain = headers.get("Content-Encoding", "identity") == "identity"
    return (int(size) if size.isdigit() and is_plain else None), stamp


def _whole_pieces(response: Any) -> Iterator[bytes]:
    held = b""
    for data in remote.pieces(response):
        held += data
        while len(held) >= PIECE:
            yield held[:PIECE]
            held = held[PIECE:]
    if held:
        yield held


class CachedFile:
    """One version of the file at a URL."""

    def __init__(self, url: str, version: str) -> None:
        self.url = url
        self.version = version
        self.folder = _folder(version)
        about = json.loads((self.folder / "about.json").read_bytes())
        self.size: int = about["size"]
        self.has_ranges: bool = about["ranges"]
        self._stamp: str = about["stamp"]
        self._failure: tuple[float, str] | None = None
        self._fetching_whole = threading.Lock()
        self._siblings: dict[str, CachedFile] = {}

    @property
    def cached_bytes(self) -> int:
        return min(PIECE * sum(path.name.isdigit() for path in self.folder.iterdir()), self.size)

    @property
    def url_path(self) -> str:
        return unquote(urlsplit(self.url).path).strip("/") or "raster"

    def has(self, piece: int) -> bool:
        return (self.folder / str(piece)).exists()

    def piece(self, number: int) -> bytes:
        return (self.folder / str(number)).read_bytes()

    def sibling(self, url_path: str) -> CachedFile:
        """Return another file on the same server, such as a tile that this VRT names."""
        if url_path not in self._siblings:
            address = urlsplit(self.url)._replace(path=quote(f"/{url_path}"))
            self._siblings[url_path] = probe(address.geturl())
        return self._siblings[url_path]

    def fetch(self, first: int, stop: int) -> None:
        """Bring some pieces into the cache. After a failure, fail at once for a while."""
        if self._failure and time.monotonic() < self._failure[0]:
            raise FetchError(self._failure[1])
        try:
            if remote.is_down(self.url):
                raise RemoteError(self.url, "the server cannot be reached; check your connection")
            if self.has_ranges:
                remote.fetch(self.url, partial(self._keep, first), _range(first, stop))
            else:
                self._fetch_whole()
        except RemoteError as error:
            self._failure = time.monotonic() + _REMEMBER_FAILURE_SECONDS, str(error)
            raise FetchError(str(error)) from None

    def _fetch_whole(self) -> None:
        with self._fetching_whole:
            if self.cached_bytes < self.size:
                log.warning(
                    "The server of %s does not take range requests, so all its %.1f MB are "
                    "downloaded.",
                    remote.display_name(self.url),
                    self.size / 1e6,
                )
                remote.fetch(self.url, partial(self._keep, 0), {"Accept-Encoding": "identity"})

    def _keep(self, first: int, response: Any) -> None:
        if _size_and_stamp(response) != (self.size, self._stamp):
            raise RemoteError(self.url, "the file has changed on the server; run infer again")
        start = first if _is_partial(response) else 0
        for number, data in enumerate(_whole_pieces(response), start):
            if len(data) != min(PIECE, self.size - number * PIECE):
                raise ConnectionError
            remote.store(self.folder / str(number), [data])

    def open(self) -> io.RawIOBase:
        return Reader(self.version)


class Reader(io.RawIOBase):
    """A cached file as a Python file. One that is read from end to end is fetched ahead."""

    def __init__(self, version: str) -> None:
        self._version = version
        self._position = 0
        self._held = (-1, b"")
        self._fetched_up_to = -1
        self._ahead = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = _files[self._version].size
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: size}[whence]
        self._position = origin + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        file = _files[self._version]
        end = file.size if size < 0 else min(self._position + size, file.size)
        parts = []
        while self._position < end:
            number, offset = divmod(self._position, PIECE)
            if self._held[0] != number:
                if not file.has(number):
                    self._fetch(file, number, math.ceil(end / PIECE))
                self._held = (number, file.piece(number))
            parts.append(self._held[1][offset : offset + end - self._position])
            self._position += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, file: CachedFile, first: int, needed: int) -> None:
        follows_on = first == self._fetched_up_to
        self._ahead = min(self._ahead + 1, _MOST_PIECES_AHEAD) if follows_on else 0
        limit = min(needed + self._ahead, math.ceil(file.size / PIECE))
        stop = next((number for number in range(first + 1, limit) if file.has(number)), limit)
        file.fetch(first, stop)
        self._fetched_up_to = stop


def known(version: str) -> CachedFile | None:
    """Return a file that this process has come across, by its version."""
    return _files.get(version)


def _remember(url: str, version: str) -> CachedFile:
    _files[version] = CachedFile(url, version)
    return _files[version]


def _identify(url: str, response: Any) -> str:
    """Store the start of a file, and return the name of its version."""
    size, stamp = _size_and_stamp(response)
    pieces = _whole_pieces(response)
    start = next(pieces, b"")
    if not start or (size is None and _is_partial(response)):
        raise RemoteError(url, "the server sent an empty or unusable answer; check the address")
    if size is not None and len(start) != min(size, PIECE):
        raise ConnectionError
    # With a stamp from the server, a link that is signed anew finds what the old one fetched.
    version = remote.digest(remote.display_name(url) if stamp else url, size, stamp, start)
    remote.store(_folder(version) / "0", [start])
    if size is None:
        # Only the end of the answer tells how long the file is.
        size = len(start)
        for number, data in enumerate(pieces, 1):
            remote.store(_folder(version) / str(number), [data])
            size += len(data)
    about = {"size": size, "stamp": stamp, "ranges": _is_partial(response)}
    remote.store(_folder(version) / "about.json", [json.dumps(about).encode()])
    return version


def probe(url: str) -> CachedFile:
    """Return the version that a server has now or, if it cannot be reached, the last one seen."""
    index = remote.cache_folder() / "rasters" / f"{remote.digest(url)}.version"
    earlier = index.read_text("ascii") if index.exists() else ""
    is_cached = bool(earlier) and (_folder(earlier) / "about.json").exists()
    if is_cached and remote.is_down(url):
        return _remember(url, earlier)
    try:
        version = remote.fetch(url, partial(_identify, url), _range(0, 1))
    except RemoteError as error:
        if not (is_cached and error.passing):
            raise FetchError(str(error)) from None
        log.warning("%s cannot be reached, so the cache is used.", remote.display_name(url))
        return _remember(url, earlier)
    remote.store(index, [version.encode()])
    return _remember(url, version)


def cached_file(url: str, version: str | None = None) -> CachedFile:
    """Return a version that was seen before, without asking the server if the cache has it."""
    if version is None:
        seen = [file for file in list(_files.values()) if file.url == url]
        return seen[-1] if seen else probe(url)
    if not (version.isalnum() and (_folder(version) / "about.json").exists()):
        return probe(url)
    file = _files.get(version)
    return file if file and file.folder == _folder(version) else _remember(url, version)
