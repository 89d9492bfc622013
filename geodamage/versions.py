"""The one check of a stored format's version."""

from __future__ import annotations

import os

from .errors import GeodamageError

__all__ = ["require_readable"]


def require_readable(
    path: str | os.PathLike[str], version: int, newest: int, error: type[GeodamageError]
) -> None:
    """Raise `error` for a file whose format is later than the `newest` that this release reads."""
    if version > newest:
        raise error(f"{path} comes from a newer geodamage; upgrade geodamage to open it.")
