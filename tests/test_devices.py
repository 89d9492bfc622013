"""The GPU path, on a stand-in: the CPU, given a card's batches, half precision and faults."""

import json
import logging
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import AFTER, noise, read, save
from safetensors import safe_open

import geodamage
from geodamage.footprints import labels
from geodamage.grid import Grid
from geodamage.networks import devices, requests, runtime, tiling, transfers
from geodamage.networks.architectures import Network
from geodamage.networks.devices import CPU, TorchRuntime
from geodamage.pipeline.segmentation import Tiles
from geodamage.training import loop, precision
from geodamage.training.recipes import load_recipe
from geodamage.workers import in_threads

CARD = torch.device("cpu", 0)
OTHER_CARD = torch.device("cpu", 1)
TILE = 32
FULL = 8


@pytest.fixture
def card(monkeypatch):
    """Make `auto` find one card, which takes batches of 8 tiles and has float16."""
    real = devices.traits_of

    def traits_of(device):
        if device.index is None:
            return real(device)
        return devices.Traits(FULL * TILE**2, torch.float16)

    for module in (devices, precision):
        monkeypatch.setattr(module, "traits_of", traits_of)
    monkeypatch.setattr(devices, "_accelerators", lambda: [CARD])
    monkeypatch.setattr(runtime, "_may_have_gpu", lambda: True)
    monkeypatch.setattr(runtime, "_loaded", {})
    monkeypatch.setattr(logging.getLogger("geodamage"), "propagate", True)
    devices._fault.cache_clear()
    devices._warn_once.cache_clear()
    yield
    devices._fault.cache_clear()


class Moody(torch.nn.Module):
    """Its answer depends on all of a tile and on which way up it lies, so neighbours disagree."""

    def __init__(self, watch=lambda pixels: None):
        super().__init__()
        self.watch = watch

    def forward(self, pixels):
        self.watch(pixels)
        image = pixels.permute(0, 3, 1, 2).long()
        return ((image + image.cumsum(3) + image.sum((1, 2, 3), keepdim=True)) % 17).float() / 3


def segmented(plan, run, workers=1, decide=tiling.most_likely):
    rgb = np.pad(noise(*plan.box.shape).transpose(1, 2, 0), [(0, 2 * plan.block)] * 2 + [(0, 0)])

    def patch(block):
        pixels = rgb[plan.reach(block).within(plan.box)]
        return block, tiling.predict_block(plan, block, pixels, pixels.any(2), run, decide)

    mask = np.zeros(plan.box.shape, np.uint8)
    patches = in_threads(patch, plan.box.cells(plan.block), workers)
    for box, classes in tiling.stitch(plan, patches, decide):
        plan.box.paste(mask, box, classes)
    return mask


@pytest.mark.parametrize("decide", [tiling.most_likely, labels.decide])
@pytest.mark.parametrize("tta", [False, True])
def test_blocks_batches_workers_and_cards_never_change_a_pixel(card, decide, tta):
    plan = tiling.Plan(300, 230, 96, 16, per_block=1, tta=tta)
    in_numpy = segmented(plan, TorchRuntime(Moody(), [CPU]).__call__, decide=decide)
    assert len(np.unique(in_numpy)) == 3
    for per_block, workers, cards in [(1, 5, [CARD]), (2, 3, [CARD, OTHER_CARD]), (9, 1, [CPU])]:
        run = TorchRuntime(Moody(), cards)
        found = segmented(replace(plan, per_block=per_block), run, workers, decide)
        assert np.array_equal(found, in_numpy)


def test_batches_cross_blocks_and_a_slow_card_holds_the_workers_back(card, monkeypatch):
    sizes, waiting, asked = [], [], []
    submit = devices.Feeder.submit
    monkeypatch.setattr(devices.Feeder, "submit", lambda f, r: (asked.append(r), submit(f, r)))

    def slowly(pixels):
        time.sleep(0.05)
        sizes.append(len(pixels))
        waiting.append(sum(not request.future.done() for request in asked))

    plan = tiling.Plan(8 * TILE, 8 * TILE, TILE, 0, per_block=1)
    segmented(plan, TorchRuntime(Moody(slowly), [CARD]), workers=16)
    assert set(sizes) == {FULL}, "a short batch is padded, so that it rounds as a full one does"
    assert len(sizes) <= 64 // FULL + 3, "64 blocks of one tile share their batches"
    assert max(waiting) <= 16


def test_every_card_takes_work_from_the_queue(card):
    threads = set()

    def slowly(pixels):
        time.sleep(0.02)
        threads.add(threading.get_ident())

    plan = tiling.Plan(12 * TILE, 12 * TILE, TILE, 0, per_block=3)
    segmented(plan, TorchRuntime(Moody(slowly), [CARD, OTHER_CARD]), workers=4)
    assert len(threads) == 2


def test_blocks_do_not_shrink_as_workers_rise_on_a_card():
    grid = Grid(None, None, 6144, 6144, 1.0)
    assert Tiles().plan(grid, 512, 8, "cuda").per_block == 4
    assert Tiles().plan(grid, 512, 8, "cpu").per_block == 1


def test_bytes_go_up_once_and_classes_come_back_as_bytes(card, monkeypatch):
    up, down = [], []
    monkeypatch.setattr(requests, "upload", lambda a, d: up.append(a) or transfers.upload(a, d))
    monkeypatch.setattr(requests, "download", lambda t: down.extend(t) or transfers.download(t))
    plan = tiling.Plan(256, 256, 64, 8, per_block=5, tta=True)
    segmented(plan, TorchRuntime(Moody(), [CARD]))
    assert [array.dtype for array in up if array.ndim == 3] == [np.uint8]
    assert not any(tensor.is_floating_point() for tensor in down)
    assert max(down, key=torch.numel).dtype == torch.uint8


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated)")]
)
def test_the_batch_is_halved_when_memory_runs_out(card, error):
    def room_for(count):
        def watch(pixels):
            if len(pixels) > count:
                raise error

        return TorchRuntime(Moody(watch), [CARD])

    plan = tiling.Plan(150, 150, TILE, 4, per_block=2)
    assert np.array_equal(segmented(plan, room_for(3), 3), segmented(plan, room_for(99)))
    chips = noise(8, 8, 30).reshape(10, 8, 8, 3)
    assert np.array_equal(room_for(3)(chips), room_for(999)(chips))
    with pytest.raises(geodamage.ModelError, match=r"out of memory.*--device cpu"):
        segmented(plan, room_for(0), 3)


class Amplifier(torch.nn.Module):
    """Picks the brighter of red and green. Above `limit`, they overflow in float16."""

    def __init__(self, limit):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(2, 3)[..., None, None] * 2**15)
        self.limit = limit

    def forward(self, image):
        return torch.conv2d(image * 2 / self.limit, self.weight)


def test_half_precision_is_used_only_where_it_keeps_the_answer(card, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "geodamage")
    red, green, _ = pixels = noise(64, 64)
    image = save(tmp_path / "in.tif", pixels)
    for limit, used in [(2, "float16"), (0.1, "float32")]:
        mask = read(geodamage.segment(image, Amplifier(limit), f"{used}.tif", TILE))[0]
        assert f"runs in torch cpu {used}" in caplog.text
        assert np.array_equal(mask, green > red)


def test_a_tile_that_overflows_later_is_done_again_in_full(card):
    run = TorchRuntime(Network(Amplifier(limit=0.8), [0] * 3, [1] * 3), [CARD])
    dark = noise(TILE, TILE).transpose(1, 2, 0)[None] // 2
    assert run.try_half(dark, run.one_by_one(dark))
    plan = tiling.Plan(100, 100, TILE, 4, per_block=2)
    red, green, _ = noise(100, 100)
    assert np.array_equal(segmented(plan, run, 2), green > red)
    both = np.concatenate([dark, dark * 2, dark])
    assert np.array_equal(run(both).argmax(1), both[..., 1] > both[..., 0])


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_scores_that_are_not_numbers_never_become_a_class(card, device, tmp_path):
    network = torch.nn.Conv2d(3, 2, 1)
    network.bias.data[0] = torch.nan
    with pytest.raises(geodamage.ModelError, match="not numbers"):
        geodamage.segment(AFTER, network, "out.tif", device=device)
    assert not list(tmp_path.iterdir())
    broken = Moody()
    broken.register_forward_hook(lambda module, inputs, output: output * torch.nan)
    with pytest.raises(geodamage.ModelError, match="not numbers"):
        segmented(
            tiling.Plan(64, 64, TILE, 0), TorchRuntime(broken, devices.resolve_devices(device))
        )


@pytest.mark.skipif(torch.cuda.is_available(), reason="the card here works")
def test_a_card_that_is_listed_but_unusable_is_passed_over(card, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_accelerators", lambda: [torch.device("cuda", 0)])
    assert runtime.device_for("auto") == runtime.device_for("auto") == "cpu"
    (message,) = caplog.messages
    assert "cuda:0 does not work (" in message and "the CPU is used" in message
    for name in ("cuda", "cuda:0"):
        with pytest.raises(geodamage.OptionError, match=r"does not work .*driver.*--device cpu"):
            runtime.device_for(name)
    with pytest.raises(geodamage.OptionError, match="auto, cpu, cuda, cuda:0"):
        runtime.device_for("cuda:1")


def test_a_card_with_wrong_arithmetic_is_passed_over(card, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_accelerators", lambda: [CARD, OTHER_CARD])
    monkeypatch.setattr(
        devices, "upload", lambda array, d: torch.from_numpy(array * 2 if d == CARD else array)
    )
    assert devices.resolve_devices("auto") == [OTHER_CARD]
    assert "differs from the CPU's" in caplog.text


def test_a_model_that_a_card_cannot_run_goes_to_the_cpu(card, caplog):
    calls = []

    def only_once(pixels):
        calls.append(1)
        if len(calls) % 2 == 0:
            raise NotImplementedError("The operator is not implemented for this device.")

    samples = noise(8, 8).transpose(1, 2, 0)[None]
    assert devices.checked_runtime(Moody(only_once), "auto", samples) is None
    assert "not implemented" in caplog.text and "the CPU is used" in caplog.text
    with pytest.raises(geodamage.ModelError, match=r"cannot run this model.*--device cpu"):
        devices.checked_runtime(Moody(only_once), str(CARD), samples)


def test_infer_on_the_card_agrees_with_the_cpu(card, monkeypatch, tmp_path):
    # A CPU is slow in float16, and would be here for minutes.
    stand_in = devices.traits_of
    monkeypatch.setattr(devices, "traits_of", lambda d: replace(stand_in(d), half=None))
    image = save(tmp_path / "corner.tif", read(AFTER)[:, :400, :400])
    results = {d: geodamage.infer(image, device=d, output=d, map=False) for d in ("cpu", "auto")}
    assert (read("cpu/footprints.tif") == read("auto/footprints.tif")).mean() >= 0.999
    assert len(results["cpu"].buildings) == len(results["auto"].buildings) > 0
    model = geodamage.load_model("footprints")
    assert runtime.runtime_name(model, "cpu") == "onnxruntime cpu"
    assert runtime.runtime_name(model, "auto") == "torch cpu float32"


class Line:
    """A training task: fit a line. The steps in `bad` overflow."""

    size = 64

    def __init__(self, bad=()):
        self.bad, self.steps = bad, 0

    def draw(self, rng, count):
        return np.arange(count)

    def batch(self, rng, chosen):
        inputs = rng.normal(size=(len(chosen), 2)).astype(np.float32)
        return inputs, inputs[:, :1] * 2

    def loss(self, network, inputs, targets):
        self.steps += 1
        inputs = inputs * 1e38 * 1e38 if self.steps in self.bad else inputs
        return (network.body(inputs).float() - targets).square().mean()

    def validate(self, network, device):
        error = self.loss(
            network, *map(torch.from_numpy, self.batch(np.random.default_rng(0), "abc"))
        )
        return {"loss": error.item(), "score": -error.item()}


def fitted(task, device, path, epochs):
    torch.manual_seed(0)
    body = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
    network = torch.nn.ModuleDict({"body": body})
    recipe = replace(load_recipe("wildfire-cnn"), epochs=epochs, batch_size=4, lr=0.05)
    return network, loop.fit(network, task, recipe, device, 1, path, "key")


@pytest.mark.parametrize("device", [CPU, CARD])
def test_one_skipped_step_is_not_divergence_but_many_are(card, device, tmp_path):
    network, history = fitted(Line(bad={3}), device, tmp_path / "a", 2)
    assert all(value.isfinite().all() for value in network.state_dict().values())
    assert history[-1]["loss"] < history[0]["loss"]
    with pytest.raises(geodamage.ModelError, match="diverged"):
        fitted(Line(bad=range(3, 99)), device, tmp_path / "b", 2)


def test_training_on_the_card_resumes_exactly_with_its_loss_scale(card, tmp_path):
    whole, _ = fitted(Line(), CARD, tmp_path / "whole", 2)
    fitted(Line(), CARD, tmp_path / "parts", 1)
    with safe_open(tmp_path / "parts", "pt") as file:
        assert json.loads(file.metadata()["scaler"])["scale"] < 2**16, "the scale has adapted"
    resumed, _ = fitted(Line(), CARD, tmp_path / "parts", 2)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))
