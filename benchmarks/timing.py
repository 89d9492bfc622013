"""Times a job in a fresh process, and watches its memory."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from inputs import SCENE, Inputs

HERE = Path(__file__).parent
MPX = SCENE**2 / 1e6
"""The megapixels in one scene."""


@dataclass
class Row:
    """A line of the printed table."""

    job: str
    ours: str = ""
    peer: str = ""
    ratio: float | None = None
    notes: str = ""

    def __str__(self) -> str:
        ratio = f"{self.ratio:.3g}x" if self.ratio else ""
        return f"| {self.job} | {self.ours} | {self.peer} | {ratio} | {self.notes} |"


@dataclass
class Timing:
    seconds: float
    gigabytes: float
    """The peak resident memory."""
    figures: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.1f} GB"


Way = Callable[..., Timing]
"""`Bench.command` or `Bench.api`."""


def timed(command: list[object], environment: dict[str, str] | None = None) -> tuple[Timing, str]:
    """Return the time and memory of a whole process, and what it printed."""
    started = time.perf_counter()
    process = psutil.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    peak = 0
    while True:
        try:
            printed, complaints = process.communicate(timeout=0.05)
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
    if process.returncode:
        raise RuntimeError(
            f"{command[-1]} ended with {process.returncode} at {peak / 1e9:.1f} GB: "
            f"{complaints[-600:]}"
        )
    return Timing(time.perf_counter() - started, peak / 1e9), printed


def check(agrees: bool, text: str) -> str:
    """Return a note on how well two answers agree, or stop if they do not."""
    if not agrees:
        raise RuntimeError(f"The answers differ: {text}")
    return text


@dataclass
class Bench:
    """What a group of rows works with."""

    inputs: Inputs
    peers: Path
    """The Python of the peers' environment."""
    side: int
    """The side of the large mosaic, in scenes."""
    sizes: list[str]
    ways: list[str]
    environment: dict[str, str] = field(default_factory=dict)

    def output(self, name: str) -> Path:
        folder = self.inputs.work / "outputs"
        folder.mkdir(exist_ok=True)
        return folder / name

    def ours(self, *job: object, python: Path | str = sys.executable) -> Timing:
        """Run a function of `jobs.py`. The time leaves out its imports."""
        command = [python, HERE / "jobs.py", json.dumps(job, default=str)]
        whole, printed = timed(command, self.environment)
        figures = json.loads(printed.splitlines()[-1])
        return Timing(figures["seconds"], whole.gigabytes, figures)

    def peer(self, *job: object) -> Timing:
        return self.ours(*job, python=self.peers)

    def api(self, function: str, *arguments: object, **options: object) -> Timing:
        """Call a function of geodamage."""
        return self.ours("call", function, *arguments, options)

    def command(self, name: str, *arguments: object, **options: object) -> Timing:
        """Run the command that means the same as `api`. The time is the whole process's."""
        words = [sys.executable, "-m", "geodamage_cli", name, "-q", *arguments]
        for option, value in options.items():
            words += [f"--{option}"] if value is True else [f"--{option}", value]
        return timed(words, self.environment)[0]

    def infer(self, raster: object, way: Way | None = None, **options: object) -> Timing:
        """Assess into a fresh folder, where no earlier assessment lends its building ids."""
        return (way or Bench.api)(self, "infer", raster, output=self.fresh_folder(), **options)

    @property
    def assessment(self) -> Path:
        return self.output("assessment")

    def fresh_folder(self) -> Path:
        shutil.rmtree(self.assessment, ignore_errors=True)
        return self.assessment
