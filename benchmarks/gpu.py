"""Checks a GPU's answers against the CPU's, and times it against the bare networks.

    python benchmarks/gpu.py [--device auto] [--seconds 10]

It needs no data, imports no GIS library, and ends within five minutes. It fails if the answers
differ by more than another device may. The target is 70% of each bare network's rate. With
`--device cpu` the same torch code runs on the CPU, to try the script.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from geodamage.networks import Model, load_model, tiling
from geodamage.networks.devices import TorchRuntime, resolve_devices, traits_of
from geodamage.networks.runtime import Runtime, runtime_for
from geodamage.networks.transfers import upload, wait_for
from geodamage.training import loop
from geodamage.training.optimizers import make_optimizer
from geodamage.training.precision import loss_scaler, mixed_precision
from geodamage.training.recipes import load_recipe
from geodamage.workers import in_threads, worker_count

SAMPLE = Path(__file__).parent.parent / "data/after.tif"
GIS_LIBRARIES = {"geopandas", "pyogrio", "pyproj", "rasterio", "shapely"}
CHIPS_A_CALL = 64
Work = Callable[[], int]
"""Does some work, and returns how many tiles, chips or examples that was."""


def imagery(side: int) -> np.ndarray:
    """Return the synthetic sample, repeated to fill a square."""
    sample = np.asarray(Image.open(SAMPLE).convert("RGB"))
    return np.pad(sample, [(0, side), (0, side), (0, 0)], "wrap")[:side, :side].copy()


def chips(model: Model, count: int) -> np.ndarray:
    """Return pieces of the sample, each with a square in the middle as its building."""
    _, side, _, _ = model.card.input_shape()
    ground = imagery(1024)
    focus = np.pad(np.full((side - side // 3 * 2,) * 2, 255, np.uint8), side // 3)
    corners = np.random.default_rng(0).integers(0, 1024 - side, (count, 2))
    return np.stack([np.dstack([ground[y : y + side, x : x + side], focus]) for y, x in corners])


def rate(work: Work, seconds: float, device: torch.device) -> float:
    """Return the items a second, after a round to warm up."""
    work()
    wait_for(device)
    started = time.perf_counter()
    done = work()
    while time.perf_counter() - started < seconds:
        done += work()
    wait_for(device)
    return done / (time.perf_counter() - started)


def bare(model: Model, run: TorchRuntime, batch: np.ndarray, device: torch.device) -> Work:
    """The network alone, in the runtime's precision, on a full batch that is on the device."""
    network = model.network().to(device, memory_format=torch.channels_last)
    pixels = upload(batch, device)
    is_half = run.precision != torch.float32

    def work() -> int:
        with torch.inference_mode(), torch.autocast(device.type, traits_of(device).half, is_half):
            network(pixels)
        return len(pixels)

    return work


def segmented(rgb: np.ndarray, plan: tiling.Plan, run: Runtime, workers: int) -> np.ndarray:
    """Segment as `infer` does: workers ask for blocks, and one thread joins them."""

    def patch(block):
        pixels = rgb[plan.reach(block).within(plan.box)]
        valid = np.ones(pixels.shape[:2], bool)
        return block, tiling.predict_block(plan, block, pixels, valid, run, tiling.most_likely)

    mask = np.zeros(plan.box.shape, np.uint8)
    patches = in_threads(patch, plan.box.cells(plan.block), workers)
    for box, classes in tiling.stitch(plan, patches, tiling.most_likely):
        plan.box.paste(mask, box, classes)
    return mask


class Tiles:
    """A training task whose batches are ready, so that only the loop and the device are timed."""

    def __init__(self, batch_size: int, side: int) -> None:
        self.size = batch_size
        self.inputs = np.stack([imagery(side)] * batch_size)
        self.targets = (self.inputs[..., 0] > 128).astype(np.uint8)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return np.zeros(count, int)

    def batch(self, rng: np.random.Generator, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs, self.targets

    def loss(self, network, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(network(inputs).float(), targets.long())

    def validate(self, network, device: torch.device) -> dict[str, float]:
        return {"loss": 0.0, "score": 0.0}


def training_rates(model: Model, device: torch.device, seconds: float) -> tuple[float, float]:
    """Return the examples a second of the training loop, and of bare steps."""
    recipe = load_recipe("footprints")
    task = Tiles(recipe.batch_size, recipe.tile)
    network = model.network().to(device, memory_format=torch.channels_last).train()
    optimizer, scaler = make_optimizer(network, recipe), loss_scaler(device)
    inputs, targets = upload(task.inputs, device), upload(task.targets, device)

    def step() -> int:
        with mixed_precision(device):
            loss = task.loss(network, inputs, targets)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return task.size

    bare_rate = rate(step, seconds, device)
    samples = max(int(bare_rate * seconds / task.size), 1) * task.size
    recipe = replace(recipe, epochs=1, samples=samples, frozen_epochs=0, frozen_norm=False)
    with tempfile.TemporaryDirectory() as folder:
        (epoch,) = loop.fit(model.network(), task, recipe, device, 2, Path(folder, "state"), "")
    return samples / epoch["seconds"], bare_rate


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=10, help="how long each rate is timed")
    options = parser.parse_args()
    devices = resolve_devices(options.device)
    device = devices[0]
    on_card = traits_of(device).is_accelerator
    if not on_card and options.device != "cpu":
        sys.exit(
            "There is no GPU here that works; pass --device cpu to try the script without one."
        )
    workers = worker_count(None)
    finder, grader = load_model("footprints"), load_model("damage")
    find, grade = (
        runtime_for(model, options.device) if on_card else TorchRuntime(model.network(), devices)
        for model in (finder, grader)
    )
    if not isinstance(find, TorchRuntime) or not isinstance(grade, TorchRuntime):
        sys.exit("The GPU cannot run the bundled models; the warning above says why.")
    print(f"{len(devices)} x {device}, {workers} workers; {find.name} and {grade.name}\n")

    tile = finder.card.tile
    side = 7232 if on_card else 960
    plan = tiling.Plan(side, side, tile, tiling.default_overlap(tile))
    rgb = imagery(side + plan.block + tile)
    small = replace(plan, width=min(side, 2048), height=min(side, 2048))
    masks = [segmented(rgb, small, run, workers) for run in (find, runtime_for(finder, "cpu"))]
    batch = chips(grader, 512 if on_card else CHIPS_A_CALL)
    grades = [run(batch).argmax(1) for run in (grade, runtime_for(grader, "cpu"))]
    same_pixels, same_grades = np.equal(*masks).mean(), np.equal(*grades).mean()
    print(f"{same_pixels:.3%} of pixels and {same_grades:.1%} of grades are as on the CPU.\n")

    def segment() -> int:
        segmented(rgb, plan, find, workers)
        return sum(len(plan.tiles(block)) for block in plan.box.cells(plan.block))

    def classify() -> int:
        calls = [batch[:CHIPS_A_CALL]] * (8 * workers if on_card else 1)
        return sum(map(len, in_threads(grade, calls, workers)))

    def both_rates(work: Work, model: Model, run: TorchRuntime, item: np.ndarray):
        full = np.stack([item] * run.batch_size(*item.shape[:2]))
        alone = rate(bare(model, run, full, device), options.seconds, device) * len(devices)
        return rate(work, options.seconds, device), alone

    rows = {
        "Segmenting, tiles": both_rates(segment, finder, find, rgb[:tile, :tile]),
        "Grading, chips": both_rates(classify, grader, grade, batch[0]),
        "Training, examples": training_rates(finder, device, options.seconds),
    }
    print("| Job | Each second | Bare network | Share |\n|---|---|---|---|")
    for job, (ours, alone) in rows.items():
        print(f"| {job} | {ours:,.1f} | {alone:,.1f} | {ours / alone:.0%} |")
    if loaded := GIS_LIBRARIES & set(sys.modules):
        sys.exit(f"This script must run without {', '.join(sorted(loaded))}.")
    if same_pixels < 0.999 or same_grades < 0.99:
        sys.exit("The answers differ by more than 0.1% of pixels or 1% of grades.")


if __name__ == "__main__":
    main()
