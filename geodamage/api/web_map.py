"""`geodamage.web_map`: makes an assessment's web map again."""

from __future__ import annotations

import os
from pathlib import Path

from ..pipeline.publish import remake_map
from ..workers import worker_count
from .assessment import Assessment

__all__ = ["web_map"]


def web_map(
    assessment: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> Path:
    """Make an assessment's web map again, at full sharpness and with the latest verdicts."""
    result = Assessment(assessment)
    result.sync()
    page = Path(output) if output else result.folder / "map.html"
    remake_map(result, page, overwrite or not output, worker_count(workers))
    return page
