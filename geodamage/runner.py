"""Runs a stage, a pure function of (job, item), on threads or a Dask cluster, and keeps results."""

from __future__ import annotations

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from isal import isal_zlib as zlib
from isal.igzip_lib import IsalError
from safetensors.numpy import load, save

from . import __version__
from .errors import OptionError
from .progress import track
from .workers import in_order, worker_count

__all__ = ["Arrays", "Runner", "runner"]

Arrays = dict[str, np.ndarray]
Stage = Callable[[Any, Any], Arrays]
_GDAL_CACHE = 256 * 2**20


def _packed(arrays: Arrays) -> bytes:
    return zlib.compress(save({name: np.ascontiguousarray(a) for name, a in arrays.items()}), 1)


def _unpacked(data: bytes) -> Arrays:
    return load(zlib.decompress(data))


@dataclass
class Runner:
    """The workers of one run. `client` is a Dask client, if they are on a cluster."""

    workers: int
    pool: ThreadPoolExecutor
    client: Any
    journal: Path | None

    def map(
        self, label: str, stage: Stage, job: Any, items: Sequence[Any], key: Any = None
    ) -> Iterator[Arrays]:
        """Yield a stage's results in order.

        With a `key`, which must stand for all that the results depend on, they are kept, and a
        later run with the same key takes them up.
        """
        folder = None
        if self.journal and key is not None:
            digest = hashlib.sha256(repr((__version__, key)).encode()).hexdigest()[:24]
            folder = self.journal / f"{label}-{digest}"
            for stale in set(self.journal.glob(f"{label}-*")) - {folder}:
                shutil.rmtree(stale)
            folder.mkdir(exist_ok=True)
        shared = job
        ahead = 2 * self.workers
        if self.client:
            # A task, unlike scattered data, is computed again if its worker dies.
            shared = self.client.submit(_first, _Opaque(job), key=f"job-{uuid.uuid4().hex}")
            ahead = max(3 * sum(self.client.nthreads().values()), 8)

        def compute(item: Any) -> Arrays:
            if self.client:
                return _unpacked(
                    self.client.submit(_remote, stage, shared, _Opaque(item), pure=False).result()
                )
            return stage(job, item)

        def result(index: int) -> Arrays:
            if folder is None:
                return compute(items[index])
            path = folder / str(index)
            # A result that was cut short fails its checksum, and is computed again.
            with suppress(FileNotFoundError, IsalError):  # type: ignore[arg-type]
                return _unpacked(path.read_bytes())
            arrays = compute(items[index])
            path.write_bytes(_packed(arrays))
            return arrays

        with ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(ahead)) if self.client else self.pool

            def submit(index: int) -> Future[Arrays]:
                return pool.submit(result, index)

            yield from track(in_order(submit, range(len(items)), ahead), label, len(items))


class _Opaque:
    """Keeps Dask from taking a value apart in search of tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _first(value: _Opaque) -> _Opaque:
    return value


def _remote(stage: Stage, job: _Opaque, item: _Opaque) -> bytes:
    return _packed(stage(job.value, item.value))


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise OptionError(
            '--scheduler needs Dask; install it with pip install ".[cluster]".'
        ) from None
    try:
        return Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError):
        raise OptionError(
            f"No Dask scheduler answers at {scheduler}; check the address, such as tcp://host:8786."
        ) from None


@contextmanager
def runner(
    workers: int | None, scheduler: str | None = None, journal: Path | None = None
) -> Iterator[Runner]:
    """Start the workers. `journal` is a folder for results that a rerun may take up."""
    count = worker_count(workers)
    with ExitStack() as stack:
        # GDAL's own default, a share of all memory, would make a run grow with its raster.
        settings = {} if "GDAL_CACHEMAX" in os.environ else {"GDAL_CACHEMAX": _GDAL_CACHE}
        stack.enter_context(rasterio.Env(**settings))
        client = stack.enter_context(_connect(scheduler)) if scheduler else None
        pool = ThreadPoolExecutor(count)
        stack.callback(pool.shutdown, cancel_futures=True)
        yield Runner(count, pool, client, journal)
