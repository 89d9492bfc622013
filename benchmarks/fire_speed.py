"""Burns the same fires with the physical engine and with pyretechnics, and times a large ensemble.

    python benchmarks/fire_speed.py speed PEER_PYTHON DATA
    python benchmarks/fire_speed.py areas PEER_PYTHON DATA > tests/reference/pyretechnics-areas.csv
    python benchmarks/fire_speed.py ensemble

PEER_PYTHON has pyretechnics (see `fire_peer.py`), and DATA holds `fire/vermont`. Both models get
the same cells, wind and moisture, and no embers. A fire's time is the CPU time of one thread, from
arrays in memory to hours of arrival. Neither model's import or compilation counts.
"""

from __future__ import annotations

import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import rasterio
import rasterio.warp
from affine import Affine

from geodamage.fire.landscape import Landscape, Wind
from geodamage.fire.physical import Engine
from geodamage.fire.rothermel import Moisture
from geodamage.fire.settings import Physics
from geodamage.fire.terrain import Terrain
from geodamage.grid import Grid

SAMPLE = Path(__file__).parent.parent / "data"
SIDE = 1000


@dataclass(frozen=True)
class Fire:
    """A fire that starts from the cells within `radius` of one cell."""

    landscape: Landscape
    row: int
    col: int
    radius: int
    wind: float
    source: float
    hours: float

    @property
    def ignition(self) -> np.ndarray:
        rows, cols = np.indices(self.landscape.known.shape)
        near = np.hypot(rows - self.row, cols - self.col) <= self.radius
        return near & self.landscape.burnable

    def ours(self) -> tuple[np.ndarray, float]:
        """Return the cells that burn, and the seconds taken, with the engine's set-up."""
        ignition, wind = self.ignition, Wind((0,), (self.wind,), (self.source,))
        start = time.process_time()
        engine = Engine(self.landscape, Physics(spotting=False))
        run = engine.burn(ignition, self.hours, wind, Moisture(), np.random.default_rng(0))
        return np.isfinite(run.arrival), time.process_time() - start

    def peers(self, python: str) -> tuple[np.ndarray, float]:
        land, moisture = self.landscape, Moisture()
        # The peer takes the top of the grid for north.
        grid_north = np.degrees(np.arctan2(*land.axes @ (-1, 0)))
        job = {
            "fuel": np.where(land.burnable, land.fuel_models(), 99),
            "elevation": np.zeros(land.known.shape) if land.elevation is None else land.elevation,
            "cover": land.canopy.cover if land.canopy else 0,
            "density": land.canopy.density if land.canopy else 0,
            "height": land.canopy.height if land.canopy else 0,
            "base": land.canopy.base_height.clip(0, 1000) if land.canopy else 0,
            "ignition": self.ignition,
            "cell_size": land.grid.gsd,
            "hours": self.hours,
            "wind": self.wind,
            "from": (self.source - grid_north) % 360,
            "dead": moisture.dead[0],
            "herb": moisture.live[0],
            "woody": moisture.live[1],
        }
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, "job.npz"), Path(folder, "result.npz")]
            np.savez(files[0], **job)
            script = Path(__file__).with_name("fire_peer.py")
            subprocess.run([python, script, "burn", *files], check=True)
            with np.load(files[1]) as result:
                return result["arrival"] <= self.hours, float(result["seconds"])


def places(data: Path) -> dict[str, Landscape]:
    vermont = data / "fire/vermont"
    surface = {"fuel": vermont / "fbfm40.tif", "elevation": vermont / "elevation.tif"}
    canopy = {
        **surface,
        "canopy": vermont / "canopy-cover.tif",
        "canopy_density": vermont / "canopy-density.tif",
    }
    files = {
        "sample": {"fuel": SAMPLE / "fuel.tif", "elevation": SAMPLE / "elevation.tif"},
        "surface": surface,
        "canopy": canopy,
        "low-crowns": {**canopy, "canopy_base_height": 0.5},
    }
    terrains = {name: Terrain.open(given) for name, given in files.items()}
    return {name: terrain.read(terrain.grid()) for name, terrain in terrains.items()}


def speed(python: str, data: Path) -> None:
    grid = Grid(None, Affine(30, 0, 0, 0, -30, 0), SIDE, SIDE, 1.0)
    grass = Landscape.of(grid, fuel=np.full((SIDE, SIDE), 102))
    fires = {
        "GR2 grass, 5 m/s, 48 hours": Fire(grass, 500, 100, 0, 5, 265, 48),
        "GR2 grass, 20 m/s, 10 hours": Fire(grass, 500, 100, 0, 20, 265, 10),
        "Vermont with canopy, 10 m/s, 240 hours": Fire(
            places(data)["canopy"], 306, 274, 0, 10, 270, 240
        ),
    }
    print("| Fire | Cells burnt | Cells a second | pyretechnics: cells | Cells a second | Ratio |")
    print("|---|---|---|---|---|---|")
    for name, fire in fires.items():
        replace(fire, hours=0.1).ours()
        ours, our_seconds = fire.ours()
        peers, peer_seconds = fire.peers(python)
        our_rate, peer_rate = ours.sum() / our_seconds, peers.sum() / peer_seconds
        print(
            f"| {name} | {ours.sum():,} | {our_rate:,.0f} | {peers.sum():,} | {peer_rate:,.0f} | "
            f"{our_rate / peer_rate:.0f} |",
            flush=True,
        )


def areas(python: str, data: Path) -> None:
    """Print the cells that the peer burns in many fires, and how we compare on standard error."""
    lands = places(data)
    cases = [("sample", 60, 130, wind, 45, hours) for wind, hours in ((0, 24), (4, 6), (10, 2))]
    for place, (row, col), (wind, source) in itertools.product(
        ("surface", "canopy", "low-crowns"),
        ((306, 274), (200, 200), (400, 300)),
        ((0, 0), (5, 270), (10, 160), (20, 270)),
    ):
        cases.append((place, row, col, wind, source, 24 if place == "canopy" else 12))
    print("place,row,col,radius,wind,from,hours,cells")
    for place, row, col, wind, source, hours in cases:
        fire = Fire(lands[place], row, col, 3, wind, source, hours)
        ours, peers = fire.ours()[0], fire.peers(python)[0]
        line = f"{place},{row},{col},{fire.radius},{wind},{source},{hours},{peers.sum()}"
        print(line)
        overlap = (ours & peers).sum() / (ours | peers).sum()
        print(f"{line}: {ours.sum() / peers.sum() - 1:+.1%}, IoU {overlap:.2f}", file=sys.stderr)


def ensemble() -> None:
    """Time the whole command for 100 runs on the sample's hills, mirrored to 1,000 x 1,000."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("fuel.tif", "elevation.tif"):
            with rasterio.open(SAMPLE / name) as raster:
                values = np.pad(raster.read(1), (0, SIDE - raster.width), "symmetric")
                profile = raster.profile | {"width": SIDE, "height": SIDE}
                x, y = raster.xy(SIDE // 2, SIDE // 4)
            with rasterio.open(Path(folder, name), "w", **profile) as raster:
                raster.write(values, 1)
        (lon,), (lat,) = rasterio.warp.transform(profile["crs"], "EPSG:4326", [x], [y])
        arguments = f"--fuel fuel.tif --elevation elevation.tif --ignition {lon},{lat} --hours 24"
        arguments += " --wind-speed 8 --wind-from 270"
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "geodamage_cli", "spread", *arguments.split()]
        process = psutil.Popen(command, cwd=folder)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        if process.returncode:
            sys.exit(process.returncode)
    print(f"{time.perf_counter() - start:.0f} s, with at most {peak / 1e6:,.0f} MB")


if __name__ == "__main__":
    if sys.argv[1] == "ensemble":
        ensemble()
    else:
        {"speed": speed, "areas": areas}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
