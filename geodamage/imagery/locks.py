"""A lock for each key, so that two threads which want the same pixels decode them once."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from weakref import WeakValueDictionary

__all__ = ["KeyLocks"]


class KeyLocks:
    """Gives the same lock for a key for as long as any thread holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()

    def __getitem__(self, key: Hashable) -> threading.Lock:
        with self._guard:
            return self._locks.setdefault(key, threading.Lock())
