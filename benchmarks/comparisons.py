"""The rows that time geodamage beside a peer, and check that their answers agree."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from inputs import SCENE
from timing import MPX, Bench, Row, check, timed

from geodamage import Assessment

LOSSLESS = "deflate-tiled"
"""For geoai, which fails on JPEG as it copies YCbCr into its output."""
_AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
"""These hold torch's libraries to AVX2. On 17 Mpx, `segment` uses no other for its network."""


def _read(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()


def _rate(scenes: int, seconds: float) -> str:
    return f"{scenes * MPX / seconds:.2f} Mpx/s"


def segment(bench: Bench, job: str = "`segment`, beside geoai") -> Iterator[Row]:
    side = min(bench.side, 4)
    raster = bench.inputs.mosaic(side, LOSSLESS)
    mine, theirs = bench.output("mine.tif"), bench.output("theirs.tif")
    ours = bench.ours("segment", raster, mine, "unet")
    peer = bench.peer("segment_geoai", raster, theirs, "unet")
    same = (_read(mine) == _read(theirs))[_read(mine) != 255].mean()
    yield Row(
        job,
        _rate(side**2, ours.seconds),
        _rate(side**2, peer.seconds),
        peer.seconds / ours.seconds,
        check(same > 0.95, f"{same:.1%} of pixels agree; the blending differs"),
    )


def segment_avx2(bench: Bench) -> Iterator[Row]:
    yield from segment(replace(bench, environment=_AVX2), "The same, with both held to AVX2")


def segment_checks(bench: Bench) -> Iterator[Row]:
    mine, plain = bench.output("mine.tif"), bench.output("plain.npy")
    raster = bench.inputs.mosaic(2, LOSSLESS)
    bench.ours("segment", raster, mine, "unet")
    bench.ours("segment_fp32", raster, plain)
    mask = _read(mine)[0]
    same = (mask == np.load(plain))[mask != 255].mean()
    yield Row("`segment`, against plain fp32", notes=check(same >= 0.999, f"{same:.3%} agree"))
    raster = bench.inputs.mosaic(4, LOSSLESS)
    ours = bench.ours("segment", raster, mine, "unet", "cpu")
    bare = bench.ours("bare_network", raster, math.ceil((4 * SCENE - 64) / 448) ** 2)
    yield Row(
        "`segment`, against its bare network",
        f"{ours.seconds:.1f} s",
        f"{bare.seconds:.1f} s",
        bare.seconds / ours.seconds,
        "ours includes choosing the runtime",
    )


def geo_inference(bench: Bench) -> Iterator[Row]:
    raster = bench.inputs.mosaic(2, LOSSLESS)
    ours = bench.ours("segment", raster, bench.output("mine.tif"), "unet")
    peer = bench.peer("segment_geo_inference", raster, bench.output("theirs.tif"))
    yield Row(
        "`segment`, beside geo-inference",
        _rate(4, ours.seconds),
        _rate(4, peer.seconds),
        peer.seconds / ours.seconds,
        "its overlap is fixed at half a tile",
    )


def infer(bench: Bench) -> Iterator[Row]:
    scenes, small = bench.side**2, min(bench.side, 2)
    raster, folder = bench.inputs.mosaic(bench.side), bench.fresh_folder()
    peer = bench.peer("infer_geoai", bench.inputs.mosaic(small), bench.output("theirs.tif"))
    ours = bench.ours("infer_and_its_networks", raster, folder)
    yield Row(
        "Default `infer`, beside geoai",
        _rate(scenes, ours.seconds),
        _rate(small**2, peer.seconds),
        (scenes / ours.seconds) / (small**2 / peer.seconds),
        f"{len(Assessment(folder).buildings):,} buildings",
    )
    alone = ours.figures["networks"]
    yield Row(
        "The same, against its networks alone",
        f"{ours.seconds:.1f} s",
        f"{alone:.1f} s",
        alone / ours.seconds,
    )
    bare = bench.infer(raster, map=False, device="cpu")
    share = 1 - bare.seconds / ours.seconds
    yield Row("The same with `--no-map`", str(bare), notes=f"the map is {share:.0%} of a run")


def startup(bench: Bench) -> Iterator[Row]:
    raster = bench.inputs.mosaic(1)
    with tempfile.TemporaryDirectory() as cache:
        # Only Linux lets the cache folder be moved. Elsewhere, empty it before this row.
        fresh = replace(bench, environment={"XDG_CACHE_HOME": cache})
        first, *later = (fresh.infer(raster, Bench.command).seconds for _ in range(3))
    yield Row("First `infer` of one scene, with an empty cache", f"{first:.1f} s")
    imports = [bench.peers, "-W", "ignore", "-c", "import torch, segmentation_models_pytorch"]
    peer = min(timed(imports)[0].seconds for _ in range(2))
    yield Row(
        "A later one, whole process",
        f"{min(later):.1f} s",
        f"{peer:.1f} s",
        peer / min(later),
        "the peer only imports torch and its U-Nets",
    )


def memory(bench: Bench) -> Iterator[Row]:
    mine = bench.output("mine.tif")
    small = bench.ours("segment", bench.inputs.mosaic(12), mine, "tiny", "cpu")
    large = bench.ours("segment", bench.inputs.mosaic(38), mine, "tiny", "cpu")
    growth = large.gigabytes / small.gigabytes - 1
    yield Row("`segment`, 1.5 Gpx", str(large), notes=f"{growth:+.0%} memory on 151 Mpx")
    raster = bench.inputs.mosaic(12, LOSSLESS)
    peer = bench.peer("segment_geoai", raster, bench.output("theirs.tif"), "tiny")
    yield Row(
        "Peak memory of `segment`, 151 Mpx",
        f"{small.gigabytes:.2f} GB",
        f"{peer.gigabytes:.1f} GB",
        peer.gigabytes / small.gigabytes,
        "5 classes, one convolution",
    )


def crop(bench: Bench) -> Iterator[Row]:
    count = 1200 * bench.side**2 // 36
    mine, theirs = bench.output("mine"), bench.output("theirs")
    layer = bench.inputs.outlines(bench.side, count)
    for layout in ("jpeg-tiled", "deflate-striped"):
        raster = bench.inputs.mosaic(bench.side, layout)
        ours = bench.api("crop", raster, layer, output=mine, overwrite=True)
        peer = bench.peer("crop_rasterio", raster, layer, theirs)
        chips = list((mine / "chips").iterdir())
        our_size = sum(chip.stat().st_size for chip in chips)
        their_size = sum((theirs / chip.name).stat().st_size for chip in chips)
        same = all(np.array_equal(_read(chip), _read(theirs / chip.name)) for chip in chips[::10])
        yield Row(
            f"`crop`, {layout}",
            f"{len(chips) / ours.seconds:.0f} chips/s",
            f"{count / peer.seconds:.0f} chips/s",
            (len(chips) / ours.seconds) / (count / peer.seconds),
            check(same, f"same pixels, {our_size / their_size - 1:+.0%} in size"),
        )


def shares(bench: Bench) -> Iterator[Row]:
    count = 20_000 * bench.side**2 // 36
    mine, theirs = bench.output("mine.npy"), bench.output("theirs.npy")
    mask, layer = bench.inputs.class_mask(bench.side), bench.inputs.outlines(bench.side, count)
    ours = bench.ours("shares", mask, layer, mine)
    peer = bench.peer("shares_exactextract", mask, layer, theirs)
    gap = np.abs(np.load(mine) - np.load(theirs)).mean()
    yield Row(
        "Class shares of each building",
        f"{count / ours.seconds:,.0f} /s",
        f"{count / peer.seconds:,.0f} /s",
        peer.seconds / ours.seconds,
        check(gap < 0.02, f"shares differ by {gap:.3f} on average"),
    )


def polygons(bench: Bench) -> Iterator[Row]:
    mine, theirs = bench.output("mine.npy"), bench.output("theirs.npy")
    mask = bench.inputs.class_mask(bench.side)
    ours = bench.ours("polygons", mask, mine)
    peer = bench.peer("polygons_skimage", mask, theirs)
    our_count, their_count = len(np.load(mine)), len(np.load(theirs))
    yield Row(
        "Mask to separated polygons",
        _rate(bench.side**2, ours.seconds),
        _rate(bench.side**2, peer.seconds),
        peer.seconds / ours.seconds,
        check(
            abs(our_count / their_count - 1) < 0.03,
            f"{our_count:,} and {their_count:,} polygons; ours are also squared up",
        ),
    )


def fire(bench: Bench) -> Iterator[Row]:
    mine, theirs = bench.output("mine.npy"), bench.output("theirs.npy")
    ours = bench.ours("fire", mine)
    peer = bench.peer("fire_pytorchfire", theirs)
    ratio = np.load(mine).sum() / np.load(theirs).sum()
    yield Row(
        "One fire in the automaton, 200 steps on 800 x 800 cells",
        f"{ours.seconds * 1000:.0f} ms",
        f"{peer.seconds:.1f} s",
        peer.seconds / ours.seconds,
        check(abs(ratio - 1) < 0.1, f"burnt area {ratio - 1:+.1%}"),
    )
    few = bench.ours("diffusion", 10).seconds
    full = bench.ours("diffusion", 500).seconds
    yield Row("Diffusion sampler, 10 steps beside 500", f"{few:.2f} s", f"{full:.1f} s", full / few)
