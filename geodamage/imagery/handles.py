"""Open GDAL datasets, kept for reuse, and their failures as errors that name the file."""

from __future__ import annotations

import atexit
import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.vrt import WarpedVRT

from .. import remote
from ..remote import is_url
from . import places
from .cache_mount import for_gdal, gdal_address
from .cached import ReadError, cached_file

__all__ = ["close_datasets", "cloud_address", "dataset"]

_KEPT_OPEN = 24
_OPTIONS = {
    # libjpeg otherwise paints the missing part of a truncated file grey.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    # libpng's one-pass decoder in GDAL does not report a truncated file.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    # GDAL 3.10 never frees a JPEG tile that it reads at a reduced size.
    "GTIFF_IMPLICIT_JPEG_OVR": False,
}
# For each service: GDAL's switch for public data, and the settings that show an account is set up.
_CLOUDS = {
    "s3": ("AWS_NO_SIGN_REQUEST", r"AWS_(ACCESS_KEY_ID|PROFILE|ROLE_ARN|SHARED_CRED|CONTAINER)"),
    "gs": ("GS_NO_SIGN_REQUEST", r"GS_(ACCESS_KEY_ID|OAUTH2)|GOOGLE_APPLICATION_CREDENTIALS"),
    "az": ("AZURE_NO_SIGN_REQUEST", r"AZURE_STORAGE_(CONNECTION|ACCESS|SAS)|AZURE_CLIENT_ID"),
}
_ACCOUNT_FILES = {"s3": "~/.aws/credentials", "gs": "~/.boto", "az": "~/.azure/config"}

# Images in pixel coordinates are supported input, and `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=rasterio.errors.NodataShadowWarning)


class _Key(NamedTuple):
    path: str
    version: str
    overviews: bool
    process: int


_idle: list[tuple[_Key, Any]] = []
"""Datasets that no thread is using, the longest unused first."""
_lock = threading.Lock()


def cloud_address(path: str) -> str:
    """Return GDAL's name for an object in cloud storage: `s3://a/b` is `/vsis3/a/b`."""
    service, _, rest = path.partition("://")
    return f"/vsi{service.lower()}/{rest}"


def _options(path: str) -> dict[str, Any]:
    options: dict[str, Any] = {
        **_OPTIONS,
        # Listing a folder of thousands of tiles at every open takes quadratic time.
        "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    }
    if is_url(path) or places.is_cloud(path):
        options["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    if places.is_cloud(path) or places.shown(path).lower().endswith(".vrt"):
        seconds = math.ceil(remote.timeout())
        options |= {
            "GDAL_HTTP_CONNECTTIMEOUT": seconds,
            "GDAL_HTTP_LOW_SPEED_TIME": seconds,
            "GDAL_HTTP_LOW_SPEED_LIMIT": 500,
            "GDAL_HTTP_MAX_RETRY": len(remote.PAUSES),
            "GDAL_HTTP_RETRY_DELAY": remote.PAUSES[0],
        }
    if places.is_cloud(path):
        service = path[:2].lower()
        switch, settings = _CLOUDS[service]
        has_account = Path(_ACCOUNT_FILES[service]).expanduser().exists() or any(
            re.match(settings, name) for name in os.environ
        )
        options[switch] = os.environ.get(switch, "NO" if has_account else "YES")
    return options


def _gdal_context(path: str) -> AbstractContextManager[None]:
    return for_gdal() if is_url(places.outermost(path)) else nullcontext()


def _open(key: _Key) -> Any:
    def address(holder: str) -> str:
        if is_url(holder):
            return gdal_address(cached_file(holder, key.version.partition("+")[0]))
        return cloud_address(holder) if places.is_cloud(holder) else holder

    options = {} if key.overviews else {"OVERVIEW_LEVEL": "NONE"}
    raster = rasterio.open(places.moved(key.path, address), **options)
    points, crs = raster.gcps
    if points and crs and raster.transform.is_identity:
        has_mask = (
            raster.nodata is not None or rasterio.enums.ColorInterp.alpha in raster.colorinterp
        )
        # Without SRC_METHOD, GDAL would believe a stored identity transform over the points.
        return WarpedVRT(
            raster, src_crs=crs, crs=crs, add_alpha=not has_mask, SRC_METHOD="GCP_POLYNOMIAL"
        )
    return raster


def _take_idle(key: _Key) -> Any:
    with _lock:
        for index in reversed(range(len(_idle))):
            if _idle[index][0] == key:
                return _idle.pop(index)[1]
    return None


def _close_all_but(kept: int) -> None:
    with _lock:
        surplus = _idle[: max(len(_idle) - kept, 0)]
        del _idle[: len(surplus)]
    for key, handle in surplus:
        with _gdal_context(key.path):
            handle.close()


def _failure(path: str, error: BaseException) -> ReadError:
    while error.__cause__:
        error = error.__cause__
    detail = remote.without_secrets(re.sub(r"/vsiriopener_\w+/\w+", "", str(error))).rstrip(". ")
    if places.is_cloud(path) and "not recognized" not in detail:
        remedy = "check the address, your connection and your account's settings"
    elif re.search(r"HTTP|CURL|/vsi(curl|s3|gs|az)/", detail):
        remedy = "check your connection and the addresses that it names"
    elif is_url(path):
        remedy = "the server's file is damaged or is not a raster, so check the address"
    else:
        remedy = "it may be truncated or not a raster: fetch it again or leave it out"
    return ReadError(f"Cannot read {places.shown(path)} ({detail}); {remedy}.")


@contextmanager
def dataset(path: str, version: str, overviews: bool = True) -> Iterator[Any]:
    """Yield a handle on a raster, which no other thread is using.

    `version` tells a rewritten file from the old. Without `overviews`, the file's reduced copies
    of itself are ignored.
    """
    key = _Key(path, version, overviews, os.getpid())
    try:
        with _gdal_context(path), rasterio.Env(**_options(path)):
            handle = _take_idle(key) or _open(key)
            try:
                yield handle
            except BaseException:
                handle.close()
                raise
    except (RasterioError, rasterio._err.CPLE_BaseError) as error:
        raise _failure(path, error) from None
    with _lock:
        _idle.append((key, handle))
    _close_all_but(_KEPT_OPEN)


@atexit.register
def close_datasets() -> None:
    """Close every handle that is not in use. Windows cannot move or replace an open file."""
    _close_all_but(0)
    places.close_zips()
