"""Building outlines from Overture Maps, fetched with the `overturemaps` package."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..errors import LayerError
from ..files import new_file
from ..geodesy import WGS84
from ..remote import cache_folder, digest, timeout
from .ground import Ground

__all__ = ["CREDIT", "NAME", "fetch_overture"]

log = logging.getLogger(__name__)
NAME = "overture"
CREDIT = "© OpenStreetMap contributors, Overture Maps Foundation (ODbL)"


def fetch_overture(ground: Ground) -> Path:
    """Return a Parquet file of the buildings around some ground, which is kept for offline use."""
    if ground.grid.crs is None:
        raise LayerError(
            "Overture's outlines need imagery with a CRS; give --raster-crs, or your own layer."
        )
    try:
        import overturemaps
    except ImportError:
        raise LayerError(
            "Fetching Overture's outlines needs the overturemaps package; "
            "run: pip install overturemaps"
        ) from None
    boxes = ground.boxes(WGS84).round(6)
    path = cache_folder() / "overture" / f"{digest(boxes.tolist())}.parquet"
    seconds = timeout()
    log.info("Fetching building outlines from Overture Maps.")
    try:
        tables = []
        for box in boxes.tolist():
            reader = overturemaps.record_batch_reader(
                "building", bbox=tuple(box), connect_timeout=seconds, request_timeout=seconds
            )
            if reader is None:
                raise OSError("the data could not be read")
            tables.append(reader.read_all())
    except Exception as error:  # The package raises a bare Exception when it has no connection.
        if path.exists():
            log.warning(
                "Overture Maps cannot be reached, so the outlines fetched earlier are used."
            )
            return path
        raise LayerError(
            f"Cannot fetch outlines from Overture Maps ({str(error)[:200]}); check the connection, "
            "or leave out --buildings to find the buildings in the imagery."
        ) from None
    with new_file(path) as draft:
        pq.write_table(_above_ground(_once_each(pa.concat_tables(tables))), draft)
    return path


def _once_each(table: pa.Table) -> pa.Table:
    """Drop the repeats that come from overlapping boxes."""
    first = np.unique(np.asarray(table["id"]), return_index=True)[1]
    return table.take(np.sort(first))


def _above_ground(table: pa.Table) -> pa.Table:
    """Drop stations and car parks under the ground, where open land would be graded as ruins."""
    if "is_underground" not in table.column_names:
        return table
    visible = table.filter(pc.invert(table["is_underground"].fill_null(False)))
    if len(visible) < len(table):
        log.info("%s underground buildings were left out.", f"{len(table) - len(visible):,}")
    return visible
