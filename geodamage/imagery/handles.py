"""Open GDAL datasets, kept for each thread, and their failures as errors that name the file."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.vrt import WarpedVRT

from ..errors import ImageryError

__all__ = ["close_datasets", "dataset", "display_name", "is_url"]

_KEPT_OPEN = 8
_local = threading.local()

# Images in pixel coordinates are supported input, and `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=rasterio.errors.NodataShadowWarning)


def is_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def display_name(path: str) -> str:
    """Return a path fit for outputs and messages: a URL loses its password and signed query."""
    if not is_url(path):
        return path
    scheme, rest = path.split("?")[0].split("://", 1)
    host, slash, tail = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{tail}"


def _open(path: str) -> Any:
    raster = rasterio.open(path)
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


@contextmanager
def dataset(path: str, version: str) -> Iterator[Any]:
    """Yield this thread's handle on a raster. `version` tells a rewritten file from the old."""
    handles: OrderedDict[tuple[str, str], Any] = vars(_local).setdefault("handles", OrderedDict())
    options = {
        # libjpeg otherwise paints the missing part of a truncated file grey.
        "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
        # libpng's one-pass decoder in GDAL does not report a truncated file.
        "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
        # GDAL 3.10 never frees a JPEG tile that it reads at a reduced size.
        "GTIFF_IMPLICIT_JPEG_OVR": False,
        # Listing a folder of thousands of tiles at every open takes quadratic time.
        "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR" if is_url(path) else "TRUE",
        "GDAL_HTTP_MAX_RETRY": 3,
        "GDAL_HTTP_RETRY_DELAY": 1,
    }
    try:
        with rasterio.Env(**options):
            handle = handles.pop((path, version), None) or _open(path)
            yield handle
    except (RasterioError, rasterio._err.CPLE_BaseError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        name = display_name(path)
        detail = "no readable raster at that address" if is_url(path) else str(cause).rstrip(". ")
        raise ImageryError(
            f"Cannot read {name} ({detail}); it may be truncated or not a raster: "
            "fetch it again or leave it out."
        ) from None
    handles[path, version] = handle
    while len(handles) > _KEPT_OPEN:
        handles.popitem(last=False)[1].close()


def close_datasets() -> None:
    """Close this thread's handles. Windows cannot move or replace a file that is open."""
    for handle in vars(_local).pop("handles", {}).values():
        handle.close()
