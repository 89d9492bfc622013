"""The rows of the benchmark: each times geodamage and a peer, and checks that they agree."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import inputs
import numpy as np
import psutil
import rasterio

from geodamage import Assessment, load_model

HERE = Path(__file__).parent
MPX = inputs.SCENE**2 / 1e6
LOSSLESS = "deflate-tiled"
"""For geoai, which fails on JPEG as it copies YCbCr into its output."""


@dataclass
class Timing:
    seconds: float
    whole: float
    gigabytes: float


def timed(*command: object) -> Timing:
    """Run a process. `seconds` is the last number that it prints, or else its whole time."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    while True:
        try:
            printed = process.communicate(timeout=0.05)[0]
            break
        except subprocess.TimeoutExpired:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
    whole = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(
            f"{command[-1]} ended with {process.returncode} at {peak / 1e9:.1f} GB: "
            f"{printed[-600:]}"
        )
    return Timing(float(printed.split()[-1]) if printed.strip() else whole, whole, peak / 1e9)


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()


def check(agrees: bool, text: str) -> str:
    if not agrees:
        raise RuntimeError(f"The answers differ: {text}")
    return text


@dataclass
class Bench:
    """Each public method yields rows of: job, ours, the peer's, the ratio, and notes."""

    data: Path
    work: Path
    peers: Path
    gpu: bool

    def _ours(self, *job: object, python: Path | str = sys.executable) -> Timing:
        return timed(python, HERE / "jobs.py", json.dumps(job, default=str))

    def _peer(self, *job: object) -> Timing:
        return self._ours(*job, python=self.peers)

    def _mosaic(self, side: int, layout: str = "jpeg-tiled") -> Path:
        return inputs.mosaic(self.data, self.work, side, layout)

    def _infer(self, raster: Path, output: str = "assessment", **options: object) -> Timing:
        return self._ours("call", "infer", raster, {"output": self.work / output, **options})

    def segment(self) -> Iterator[tuple]:
        side, (mine, theirs, plain) = (
            12 if self.gpu else 4,
            (self.work / name for name in ("mine.tif", "theirs.tif", "plain.npy")),
        )
        raster, size = self._mosaic(side, LOSSLESS), side**2 * MPX
        ours, peer = (
            self._ours("segment", raster, mine, "unet"),
            self._peer("segment_geoai", raster, theirs, "unet"),
        )
        same = (read(mine) == read(theirs))[read(mine) != 255].mean()
        yield (
            "`segment`, beside geoai",
            f"{size / ours.seconds:.2f} Mpx/s",
            f"{size / peer.seconds:.2f} Mpx/s",
            peer.seconds / ours.seconds,
            check(same > 0.95, f"{same:.1%} of pixels agree; the blending differs"),
        )
        # Choosing a runtime takes seconds, so a rate needs a longer run than the peer can afford.
        raster = self._mosaic(12, LOSSLESS)
        long = ours if side == 12 else self._ours("segment", raster, mine, "unet")
        tiles, few = int(np.ceil((12 * inputs.SCENE - 64) / 448)) ** 2, 128 if self.gpu else 96
        floor = max(
            self._ours("bare_network", raster, few).seconds / few * tiles,
            self._ours("decode", raster).seconds,
        )
        yield (
            "`segment`, against its bare network or decoder",
            f"{long.seconds:.1f} s",
            f"{floor:.1f} s",
            floor / long.seconds,
            "151 Mpx; ours includes choosing and preparing the runtime",
        )
        small = self._mosaic(2, LOSSLESS)
        rate = 4 * MPX / self._peer("segment_geo_inference", small, theirs).seconds
        yield (
            "`segment`, beside geo-inference",
            f"{size / ours.seconds:.2f} Mpx/s",
            f"{rate:.2f} Mpx/s",
            size / ours.seconds / rate,
            "its overlap is fixed at half a tile",
        )
        self._ours("segment", small, mine, "unet")
        self._ours("segment_fp32", small, plain)
        same = (read(mine)[0] == np.load(plain))[read(mine)[0] != 255].mean()
        yield (
            "`segment`, against plain fp32",
            "",
            "",
            None,
            check(same >= 0.999, f"{same:.3%} of pixels agree"),
        )

    def infer(self) -> Iterator[tuple]:
        small, side = 6 if self.gpu else 2, 12 if self.gpu else 6
        peer = (
            small**2
            * MPX
            / self._peer("infer_geoai", self._mosaic(small), self.work / "theirs.tif").seconds
        )
        self._infer(self._mosaic(1))
        for layout in inputs.LAYOUTS:
            ours = self._infer(self._mosaic(side, layout))
            rate, found = (
                side**2 * MPX / ours.seconds,
                len(Assessment(self.work / "assessment").buildings),
            )
            yield (
                f"Default `infer`, {layout}",
                f"{rate:.2f} Mpx/s",
                f"{peer:.2f} Mpx/s",
                rate / peer,
                f"{found:,} buildings, {ours.gigabytes:.1f} GB",
            )
        bare = self._infer(self._mosaic(side, layout), map=False)
        yield (
            "The same with `--no-map`",
            f"{side**2 * MPX / bare.seconds:.2f} Mpx/s",
            "",
            None,
            f"the map is {1 - bare.seconds / ours.seconds:.0%} of a run",
        )
        if self.gpu:
            for device in ("cpu", "auto"):
                self._infer(self._mosaic(4), device, device=device, map=False)
                self._infer(
                    self._mosaic(4),
                    f"{device}-given",
                    device=device,
                    map=False,
                    buildings=inputs.outlines(self.data, self.work, 4),
                )
            pixels = np.equal(
                *(read(self.work / device / "footprints.tif") for device in ("cpu", "auto"))
            ).mean()
            grades = np.equal(
                *(
                    Assessment(self.work / f"{device}-given").labels.to_numpy(str)
                    for device in ("cpu", "auto")
                )
            ).mean()
            yield (
                "GPU against CPU",
                "",
                "",
                None,
                check(
                    pixels >= 0.999 and grades >= 0.99,
                    f"{pixels:.2%} of pixels and {grades:.1%} of grades agree",
                ),
            )

    def memory(self) -> Iterator[tuple]:
        small, large = (
            self._ours("segment", self._mosaic(side), self.work / "mine.tif", "tiny", "cpu")
            for side in (12, 38)
        )
        yield (
            "Peak memory of `segment`, 1.5 Gpx",
            f"{large.gigabytes:.2f} GB",
            "",
            None,
            f"{large.gigabytes / small.gigabytes - 1:+.0%} on 151 Mpx",
        )
        whole = self._infer(self._mosaic(12))
        yield (
            "Peak memory of default `infer`, 151 Mpx",
            f"{whole.gigabytes:.2f} GB",
            "",
            None,
            f"{144 * MPX / whole.seconds:.2f} Mpx/s",
        )
        raster = self._mosaic(12, LOSSLESS)
        peer = self._peer("segment_geoai", raster, self.work / "theirs.tif", "tiny")
        yield (
            "Peak memory of `segment`, 151 Mpx",
            f"{small.gigabytes:.2f} GB",
            f"{peer.gigabytes:.1f} GB",
            peer.gigabytes / small.gigabytes,
            "5 classes, one convolution",
        )

    def crop(self) -> Iterator[tuple]:
        count, mine, theirs = 1200, self.work / "mine", self.work / "theirs"
        layer = inputs.outlines(self.data, self.work, 6, count)
        for layout in ("jpeg-tiled", "deflate-striped"):
            raster = self._mosaic(6, layout)
            ours, peer = (
                self._ours("call", "crop", raster, layer, {"output": mine}),
                self._peer("crop_rasterio", raster, layer, theirs),
            )
            chips = list((mine / "chips").iterdir())
            sizes = [
                sum((folder / chip.name).stat().st_size for chip in chips)
                for folder in (mine / "chips", theirs)
            ]
            same = all(np.array_equal(read(chip), read(theirs / chip.name)) for chip in chips[::10])
            yield (
                f"`crop`, {layout}",
                f"{len(chips) / ours.seconds:.0f} chips/s",
                f"{count / peer.seconds:.0f} chips/s",
                peer.seconds / count * len(chips) / ours.seconds,
                check(same, f"same pixels, {sizes[0] / sizes[1] - 1:+.0%} in size"),
            )

    def shares(self) -> Iterator[tuple]:
        files, count = [self.work / name for name in ("mine.npy", "theirs.npy")], 20_000
        given = (
            inputs.class_mask(self.data, self.work, 6),
            inputs.outlines(self.data, self.work, 6, count),
        )
        ours, peer = (
            self._ours("shares", *given, files[0]),
            self._peer("shares_exactextract", *given, files[1]),
        )
        gap = np.abs(np.load(files[0]) - np.load(files[1])).mean()
        yield (
            "Class shares a building",
            f"{count / ours.seconds:,.0f} /s",
            f"{count / peer.seconds:,.0f} /s",
            peer.seconds / ours.seconds,
            check(gap < 0.02, f"shares differ by {gap:.3f} on average"),
        )

    def polygons(self) -> Iterator[tuple]:
        files, mask = (
            [self.work / name for name in ("mine.npy", "theirs.npy")],
            inputs.class_mask(self.data, self.work, 6),
        )
        ours, peer = (
            self._ours("polygons", mask, files[0]),
            self._peer("polygons_skimage", mask, files[1]),
        )
        mine, theirs = (len(np.load(file)) for file in files)
        yield (
            "Mask to separated polygons",
            f"{36 * MPX / ours.seconds:.0f} Mpx/s",
            f"{36 * MPX / peer.seconds:.0f} Mpx/s",
            peer.seconds / ours.seconds,
            check(
                abs(mine / theirs - 1) < 0.03,
                f"{mine:,} and {theirs:,} polygons; ours are also squared up",
            ),
        )

    def startup(self) -> Iterator[tuple]:
        command = (
            sys.executable,
            "-m",
            "geodamage_cli",
            "infer",
            "-q",
            "--overwrite",
            "-o",
            self.work / "assessment",
            self._mosaic(1),
        )
        ours, peer = (
            min(timed(*c).whole for _ in range(3))
            for c in (
                command,
                (self.peers, "-W", "ignore", "-c", "import torch, segmentation_models_pytorch"),
            )
        )
        yield (
            "One 1024 px scene, whole process",
            f"{ours:.1f} s",
            f"{peer:.1f} s",
            peer / ours,
            "the peer only imports torch and its U-Nets",
        )

    def fire(self) -> Iterator[tuple]:
        files = [self.work / name for name in ("mine.npy", "theirs.npy")]
        ours, peer = self._ours("fire", files[0]), self._peer("fire_pytorchfire", files[1])
        ratio = np.load(files[0]).sum() / np.load(files[1]).sum()
        yield (
            "One fire, 200 steps on 800 x 800 cells",
            f"{ours.seconds * 1000:.0f} ms",
            f"{peer.seconds:.1f} s",
            peer.seconds / ours.seconds,
            check(abs(ratio - 1) < 0.1, f"burnt area {ratio - 1:+.1%}"),
        )
        few, full = (self._ours("diffusion", steps).seconds for steps in (10, 500))
        yield (
            "Diffusion sampler, 10 steps beside 500",
            f"{few:.2f} s",
            f"{full:.1f} s",
            full / few,
            "",
        )

    def scale(self) -> Iterator[tuple]:
        for count in (500, 5000):
            taken = self._infer(inputs.flight(self.data, self.work, count))
            yield (
                f"`infer` on {count:,} files",
                f"{taken.seconds:.1f} s",
                "",
                None,
                f"{taken.seconds / count * 1000:.1f} ms a file",
            )
        # Grading costs the same for each building, so most lie off the scene to time the rest.
        for count in (1_000_000, 100_000):
            taken = self._infer(
                self._mosaic(1), buildings=inputs.outlines(self.data, self.work, 38, count)
            )
            yield (
                f"`infer` with {count:,} buildings",
                f"{taken.seconds:.1f} s",
                "",
                None,
                f"nearly all off the imagery; {taken.gigabytes:.1f} GB",
            )
        for function in ("web_map", "report"):
            yield (
                f"`{function}` of 100,000 buildings",
                f"{self._ours('call', function, self.work / 'assessment', {}).seconds:.1f} s",
                "",
                None,
                "",
            )
        taken = self._ours(
            "call", "evaluate", "damage", self.data / "xbd", {"output": self.work / "scores"}
        )
        yield "`evaluate damage` on xBD's test split", f"{taken.seconds:.1f} s", "", None, ""

    def train(self) -> Iterator[tuple]:
        trial = {"output": self.work / "trial", "epochs": 1, "limit": 8}
        for recipe in ("damage", "footprints"):
            options = {**trial, "settings": {"samples": 1600}}
            whole = self._ours("call", "train", recipe, self.data / "xbd", options).seconds
            (epoch,) = load_model(self.work / "trial.safetensors").card.training["history"]
            rate = f"{1600 / epoch['seconds']:.0f} examples/s"
            yield f"`train {recipe}`", rate, "", None, f"{whole:.0f} s with loading and scoring"
