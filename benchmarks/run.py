"""Runs geodamage beside its peers, checks that the answers agree, and prints ratios and memory.

    python benchmarks/run.py DATA [--only segment crop ...] [--work DIR]

DATA holds `xbd/`. The peers are installed from PyPI into an environment of their own. With a CUDA
card, the inputs grow and the GPU rows are added. Run it on an idle machine.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from comparisons import HERE, Bench

from geodamage.networks.runtime import device_for


def peer_python(folder: Path) -> Path:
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


def main() -> None:
    groups = [name for name in vars(Bench) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("build/benchmarks"),
        help="where inputs and the peers are kept",
    )
    options = parser.parse_args()
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    bench, failed = (
        Bench(
            options.data.resolve(), work, peer_python(work / "peers"), device_for("auto") != "cpu"
        ),
        False,
    )
    print(
        f"{os.cpu_count()} cores, device {device_for('auto')}\n\n| Job | geodamage | Peer | Ratio "
        "| Notes |\n|---|---|---|---|---|"
    )
    for group in options.only:
        try:
            for job, ours, peer, ratio, notes in getattr(bench, group)():
                print(
                    f"| {job} | {ours} | {peer} | {f'{ratio:.3g}x' if ratio else ''} | {notes} |",
                    flush=True,
                )
        except RuntimeError as error:
            print(f"| {group} failed | | | | {' '.join(str(error).split())} |", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
