"""How far a long stage has come: a bar for a person at a terminal, or JSON lines for a program."""

from __future__ import annotations

import json
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

__all__ = ["as_json", "track"]

T = TypeVar("T")
_wants_json = threading.Event()


@contextmanager
def as_json() -> Iterator[None]:
    """Within the block, write progress to standard error as one JSON object on each line."""
    _wants_json.set()
    try:
        yield
    finally:
        _wants_json.clear()


def track(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Return the items of a stage, and show progress as they are taken."""
    if _wants_json.is_set():
        return _with_json_lines(items, label, total)
    if not (logging.getLogger("geodamage").isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        return items
    from rich import progress
    from rich.console import Console

    return progress.track(items, label, total, console=Console(stderr=True), transient=True)


def _with_json_lines(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    def write(done: int) -> None:
        sys.stderr.write(json.dumps({"stage": label, "done": done, "total": total}) + "\n")
        sys.stderr.flush()

    write(0)
    step = max(total // 100, 1)
    for done, item in enumerate(items, 1):
        # The item is finished once it exists, and a caller need not come back after the last.
        if done % step == 0 or done == total:
            write(done)
        yield item
