"""Offers the cached files of `cached.py` to GDAL as a file system."""

from __future__ import annotations

import atexit
import contextvars
import io
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from rasterio.abc import FileContainer

from .cached import CachedFile, Reader, known

__all__ = ["for_gdal", "gdal_address"]

_local = threading.local()
_mounting = threading.Lock()


@contextmanager
def _held_back() -> Iterator[None]:
    """Keep an exception for `for_gdal` to raise, because it cannot pass through GDAL's code."""
    try:
        yield
    except BaseException as error:
        _local.failure = _local.failure or error


class _GdalReader(Reader):
    def read(self, size: int = -1) -> bytes:
        if not _local.failure:
            with _held_back():
                return super().read(size)
        return b""


class _Files(FileContainer):
    """The cached files as a file system, in which a path is a version and then the URL's path."""

    def _find(self, path: str) -> CachedFile:
        version, _, url_path = path.partition("/")
        file = known(version)
        if file and url_path == file.url_path:
            return file
        is_tile = (
            file and b"<VRTDataset" in file.piece(0) and not url_path.startswith(file.url_path)
        )
        if file and is_tile and not _local.failure:
            with _held_back():
                return file.sibling(url_path)
        raise FileNotFoundError(path)

    def open(self, path: str, mode: str = "r", **_: Any) -> io.RawIOBase:
        return _GdalReader(self._find(path).version)

    def size(self, path: str) -> int:
        return self._find(path).size

    def isfile(self, path: str) -> bool:
        return bool(self._find(path))

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


@cache
def _mount() -> tuple[str, contextvars.Context]:
    """Register the file system with GDAL, and return its prefix and rasterio's state for it.

    `rasterio.open(opener=...)` would register one for each dataset, which is not safe while other
    threads read, and would leave no way to reach a raster inside a remote zip.
    """
    from rasterio._vsiopener import _OPEN_FILE_EXIT_STACKS, _opener_registration

    state, stack = contextvars.Context(), ExitStack()
    # This keeps open files alive, and must outlast the thread that opened them.
    state.run(_OPEN_FILE_EXIT_STACKS.set, {})
    path = state.run(stack.enter_context, _opener_registration("file", _Files()))
    atexit.register(state.run, stack.close)
    return path.removesuffix("file"), state


def gdal_address(file: CachedFile) -> str:
    """Return the path by which GDAL opens a cached file, inside a `for_gdal` block."""
    return f"{_mount()[0]}{file.version}/{file.url_path}"


@contextmanager
def for_gdal() -> Iterator[None]:
    """Let GDAL use cached files in this thread, and raise what went wrong in fetching them."""
    with _mounting:
        state = _mount()[1]
    _local.failure = None
    tokens = [variable.set(value) for variable, value in state.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
        if _local.failure:
            raise _local.failure from None
