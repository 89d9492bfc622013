"""Where a file lies: on disk, on a web server, in cloud storage, or inside a zip in one of these.

A file inside a zip has GDAL's form of path, `/vsizip/{ARCHIVE}/MEMBER`.
"""

from __future__ import annotations

import os
import re
import uuid
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Any
from urllib.parse import unquote

from .. import remote
from ..errors import ImageryError
from .cached import ReadError, cached_file, probe

__all__ = [
    "absolute",
    "close_zips",
    "in_zip",
    "is_cloud",
    "is_local",
    "moved",
    "outermost",
    "parts",
    "read_bytes",
    "shown",
    "version_of",
    "zip_members",
]

_IN_ZIP = re.compile(r"/vsizip/\{(.*)\}/(.*)", re.DOTALL)


def is_cloud(path: str) -> bool:
    return path.lower().startswith(("s3://", "gs://", "az://"))


def in_zip(archive: str, member: str) -> str:
    return f"/vsizip/{{{archive}}}/{member}"


def outermost(path: str) -> str:
    """Return the file or URL that holds a path: the path itself, unless it is inside a zip."""
    inside = _IN_ZIP.fullmatch(path)
    return outermost(inside[1]) if inside else path


def is_local(path: str) -> bool:
    return not (remote.is_url(outermost(path)) or is_cloud(outermost(path)))


def moved(path: str, move: Callable[[str], str]) -> str:
    """Return a path whose outermost file or URL is replaced by what `move` gives for it."""
    inside = _IN_ZIP.fullmatch(path)
    return in_zip(moved(inside[1], move), inside[2]) if inside else move(path)


def absolute(path: str) -> str:
    return moved(path, os.path.abspath) if is_local(path) else path


def shown(path: str) -> str:
    """Return a path as people read it, with a zip as a folder and no secret of a URL."""
    inside = _IN_ZIP.fullmatch(path)
    return f"{shown(inside[1])}/{inside[2]}" if inside else remote.display_name(path)


def parts(path: str) -> list[str]:
    """Return the names of the folders above a file, and last its own."""
    if is_local(path):
        return re.split(r"[/\\]", shown(absolute(path)))
    return unquote(shown(path)).split("/")[2:]


def version_of(path: str) -> str:
    """Return a value that changes when a file does. For a URL, this asks the server.

    GDAL does not tell the version of an object in cloud storage, so that always counts as changed.
    """
    holder = outermost(path)
    if remote.is_url(holder):
        return (probe(holder) if holder == path else cached_file(holder)).version
    if is_cloud(holder):
        return uuid.uuid4().hex
    try:
        status = os.stat(holder)
    except OSError:
        raise ImageryError(f"{holder} does not exist; check the path.") from None
    return f"{status.st_size}-{status.st_mtime_ns}"


def _open(path: str) -> IO[bytes] | Any:
    if inside := _IN_ZIP.fullmatch(path):
        return _zip(inside[1], version_of(path)).open(inside[2])
    return cached_file(path).open() if remote.is_url(path) else open(path, "rb")


@lru_cache(maxsize=4)
def _zip(path: str, version: str) -> zipfile.ZipFile:
    is_plain_file = is_local(path) and outermost(path) == path
    return zipfile.ZipFile(os.path.abspath(path) if is_plain_file else _open(path))


def close_zips() -> None:
    _zip.cache_clear()


def _unreadable(path: str, error: Exception) -> ReadError:
    return ReadError(
        f"Cannot read {shown(path)} ({error}); fetch it again, unpack it yourself or leave it out."
    )


def zip_members(path: str) -> list[str]:
    """Return the paths of the files in a zip."""
    try:
        names = _zip(absolute(path), version_of(path)).namelist()
    except zipfile.BadZipFile as error:
        raise _unreadable(path, error) from None
    return [in_zip(path, name) for name in sorted(names) if not name.endswith("/")]


def read_bytes(path: str, limit: int = -1) -> bytes:
    """Return a file's content, or only its first `limit` bytes."""
    try:
        with _open(absolute(path)) as file:
            return bytes(file.read(limit))
    except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _unreadable(path, error) from None
