"""Reads the .npz files of simulated fires that spread models learn from and are scored on."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DatasetError
from ..versions import require_readable

__all__ = ["FORMAT", "read_arrays"]


FORMAT = 1


def read_arrays(path: Path, **dimensions: int) -> dict[str, Any]:
    """Read named boolean arrays from an .npz file, and what it says of its landscape."""
    try:
        with np.load(path, allow_pickle=False) as file:
            found: dict[str, Any] = {name: file[name] > 0 for name in dimensions}
            about = json.loads(str(file["about"])) if "about" in file else {}
        if any(
            found[name].ndim != count or not found[name].size for name, count in dimensions.items()
        ):
            raise ValueError
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        wanted = " and ".join(
            f"`{name}` of {count} dimensions" for name, count in dimensions.items()
        )
        raise DatasetError(
            f"{path} is not an .npz file with {wanted}; see docs/fire.md for how to make one."
        ) from None
    require_readable(path, about.get("format", FORMAT), FORMAT, DatasetError)
    return {**found, "about": about}
