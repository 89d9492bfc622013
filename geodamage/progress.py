"""A progress bar with the time left, shown on a terminal when geodamage logs at INFO level."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

__all__ = ["track"]

T = TypeVar("T")


def track(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    if not (logging.getLogger("geodamage").isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        return items
    from rich import progress
    from rich.console import Console

    return progress.track(items, label, total, console=Console(stderr=True), transient=True)
