"""Times geodamage, alone and beside its peers, and prints a table. Run it on an idle machine.

    python benchmarks/run.py DATA [--only segment infer ...] [--work DIR]

DATA holds `xbd/`. Inputs are made from it on first use, before any clock starts, and kept. Unless
--peers names a Python that has them, the peers are installed from PyPI into an environment of their
own. For a GPU, see benchmarks/gpu.py.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

import comparisons
import workloads
from inputs import Inputs
from timing import HERE, Bench, Row

from geodamage.networks.runtime import device_for

WITH_PEERS = {
    "segment": comparisons.segment,
    "segment-avx2": comparisons.segment_avx2,
    "infer": comparisons.infer,
    "startup": comparisons.startup,
    "crop": comparisons.crop,
    "shares": comparisons.shares,
    "polygons": comparisons.polygons,
    "fire": comparisons.fire,
    "memory": comparisons.memory,
    "geo-inference": comparisons.geo_inference,
}
GROUPS = {
    **WITH_PEERS,
    "segment-checks": comparisons.segment_checks,
    **workloads.PATHS,
    "layouts": workloads.layouts,
    "files": workloads.files,
    "million": workloads.million,
    "report": workloads.report,
    "evaluate": workloads.evaluate,
    "train": workloads.train,
}


def installed_peers(folder: Path) -> Path:
    """Install the peers, with our version of torch, and return their Python."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
    subprocess.run(
        [python, "-m", "pip", "install", "-q", *pins, "-r", HERE / "peers.txt"],
        check=True,
        stdout=sys.stderr,
    )
    return python


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path)
    add("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="the groups of rows")
    add("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    add("--ways", nargs="+", choices=["command", "api"], default=["command", "api"])
    add("--side", type=int, default=6, help="the large mosaic's side in scenes; 1 for a trial")
    add("--work", type=Path, default=Path("build/benchmarks"), help="where inputs are kept")
    add("--peers", type=Path, help="a Python that has the packages in peers.txt")
    return parser.parse_args()


def main() -> None:
    options = read_options()
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(work / "outputs", ignore_errors=True)
    peers = options.peers
    if peers is None and set(options.only) & set(WITH_PEERS):
        peers = installed_peers(work / "peers")
    inputs = Inputs(options.data.resolve(), work)
    bench = Bench(inputs, peers, options.side, options.sizes, options.ways)
    print(f"{os.cpu_count()} cores, device {device_for('auto')}\n")
    print("| Job | geodamage | Peer | Ratio | Notes |\n|---|---|---|---|---|")
    failed = False
    for group in options.only:
        try:
            for row in GROUPS[group](bench):
                print(row, flush=True)
        except RuntimeError as error:
            print(Row(f"{group} failed", notes=" ".join(str(error).split())), flush=True)
            failed = True
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
