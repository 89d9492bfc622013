"""The rows that have no peer: what users bring, small and large, as commands and from Python."""

from __future__ import annotations

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from inputs import LAYOUTS
from timing import HERE, MPX, Bench, Row, Timing, Way

from geodamage import Assessment, load_model

_LINK_BITS_A_SECOND = 20e6
_LINK_DELAY = 0.05


def _pair(bench: Bench, way: Way) -> Timing:
    inputs = bench.inputs
    return bench.infer(inputs.mosaic(bench.side), way, pre=inputs.earlier(bench.side))


def _update(bench: Bench, way: Way) -> Timing:
    first = bench.output(f"first-flight-{bench.side}")
    if not first.exists():
        bench.api("infer", bench.inputs.mosaic(bench.side), output=first)
    shutil.copytree(first, bench.fresh_folder())
    return way(bench, "update", bench.assessment, bench.inputs.second_flight(bench.side))


def _parcels(bench: Bench, way: Way) -> Timing:
    inputs = bench.inputs
    return bench.infer(inputs.mosaic(bench.side), way, parcels=inputs.parcels(bench.side))


@contextmanager
def _slow_link(folder: Path) -> Iterator[str]:
    """Serve a folder on loopback, through one link that all requests share."""
    sys.path.append(str(HERE.parent / "tests"))
    from servers import serving

    link = threading.Lock()

    def wait(request) -> bool:
        time.sleep(_LINK_DELAY)
        path = folder / request.file
        if request.command == "GET" and path.is_file():
            end = min(request.end + 1, path.stat().st_size) if request.end else path.stat().st_size
            with link:
                time.sleep((end - request.start) * 8 / _LINK_BITS_A_SECOND)
        return False

    with serving(folder) as server:
        server.interfere = wait
        yield server.url


def _stac(bench: Bench, way: Way) -> Timing:
    catalog = bench.inputs.catalog(bench.side)
    with _slow_link(catalog.parent) as url, tempfile.TemporaryDirectory() as cache:
        uncached = replace(bench, environment={"GEODAMAGE_CACHE": cache, "no_proxy": "127.0.0.1"})
        return uncached.infer(f"{url}/{catalog.name}", way)


def _drone(bench: Bench, way: Way) -> Timing:
    return bench.infer(bench.inputs.drone(1 if bench.side == 1 else 4), way)


def _wide(bench: Bench, way: Way) -> Timing:
    return bench.infer(bench.inputs.wide(64 if bench.side == 1 else 2048), way)


def _city(bench: Bench, way: Way) -> Timing:
    return bench.infer(bench.inputs.city(bench.side), way)


def _small_and_large(name: str, job: Callable[[Bench, Way], Timing], bench: Bench) -> Iterator[Row]:
    for size in bench.sizes:
        sized = replace(bench, side=1) if size == "small" else bench
        for way in bench.ways:
            taken = job(sized, Bench.command if way == "command" else Bench.api)
            found = len(Assessment(bench.assessment).buildings)
            yield Row(f"{name}, {size}, {way}", str(taken), notes=f"{found:,} buildings")


PATHS = {
    "pair": partial(_small_and_large, "Two dates", _pair),
    "update": partial(_small_and_large, "`update` of a quarter of the ground", _update),
    "parcels": partial(_small_and_large, "`--parcels`", _parcels),
    "stac": partial(_small_and_large, "A STAC catalog at 20 Mbit/s", _stac),
    "drone": partial(_small_and_large, "A 3 cm mosaic", _drone),
    "wide": partial(_small_and_large, "Stripes 60,000 pixels wide", _wide),
    "city": partial(_small_and_large, "A dense city", _city),
}


def layouts(bench: Bench) -> Iterator[Row]:
    for layout in LAYOUTS:
        taken = bench.infer(bench.inputs.mosaic(bench.side, layout))
        rate = bench.side**2 * MPX / taken.seconds
        yield Row(f"Default `infer`, {layout}", str(taken), notes=f"{rate:.2f} Mpx/s")


def files(bench: Bench) -> Iterator[Row]:
    for count in (500, 5000):
        yield Row(f"`infer` on {count:,} files", str(bench.infer(bench.inputs.flight(count))))


def _given(bench: Bench, count: int) -> Row:
    """Grading costs the same for each building, so most lie off the scene to time the rest."""
    layer = bench.inputs.outlines(38, count)
    taken = bench.infer(bench.inputs.mosaic(1), buildings=layer)
    kept = len(Assessment(bench.assessment).buildings)
    return Row(
        f"`infer` with {count:,} given buildings", str(taken), notes=f"{kept:,} in the result"
    )


def million(bench: Bench) -> Iterator[Row]:
    yield _given(bench, 1_000_000)


def report(bench: Bench) -> Iterator[Row]:
    yield _given(bench, 100_000)
    for function in ("web_map", "report"):
        taken = bench.api(function, bench.assessment, overwrite=True)
        yield Row(f"`{function}` of these", str(taken))


def evaluate(bench: Bench) -> Iterator[Row]:
    data = bench.inputs.data / "xbd"
    taken = bench.api("evaluate", "damage", data, output=bench.output("scores"), overwrite=True)
    yield Row("`evaluate damage` on xBD's test split", str(taken))


def train(bench: Bench) -> Iterator[Row]:
    path = bench.output("trial.safetensors")
    trial = {"output": path, "overwrite": True, "epochs": 1, "limit": 8}
    data = bench.inputs.data / "xbd"
    taken = bench.api("train", "footprints", data, settings={"samples": 1600}, **trial)
    (epoch,) = load_model(path).card.training["history"]
    rate = f"{1600 / epoch['seconds']:.0f} examples/s"
    yield Row("`train footprints`", rate, notes=f"{taken} with loading and scoring")
