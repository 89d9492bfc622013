"""Finds the devices that work, and runs a torch module on a CPU, CUDA cards or Apple's MPS."""

from __future__ import annotations

import copy
import logging
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from ..errors import ModelError, OptionError
from .answers import NotNumbersError, first_line, is_close, keeps_answers, made_up_pixels
from .feeding import Feeder
from .requests import BatchKind, BlockRequest, ChipsRequest, Request
from .tiling import FLIPS, BlockWork
from .transfers import turn_on, upload

__all__ = [
    "CPU",
    "TorchRuntime",
    "Traits",
    "checked_runtime",
    "has_bfloat16",
    "probabilities",
    "resolve_devices",
    "traits_of",
]

log = logging.getLogger(__name__)
CPU = torch.device("cpu")
_MOST_CHIPS = 128


@dataclass(frozen=True)
class Traits:
    """How a kind of device is best used."""

    batch_pixels: int
    """The number of pixels in a batch."""
    half: torch.dtype | None
    """A faster precision, which is used where it keeps a network's answers."""
    is_accelerator: bool = True


def has_bfloat16() -> bool:
    """Tell whether this CPU multiplies bfloat16 in hardware. On others it is very slow."""
    in_hardware = torch.cpu._is_avx512_bf16_supported()
    return bool(in_hardware and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def traits_of(device: torch.device) -> Traits:
    if device.type == "cuda":
        return Traits(2**22, torch.float16)
    if device.type == "mps":
        return Traits(2**20, None)
    return Traits(2**18, torch.bfloat16 if has_bfloat16() else None, is_accelerator=False)


def _accelerators() -> list[torch.device]:
    """Return the GPUs that torch lists. It also lists cards whose driver is too old for it."""
    with warnings.catch_warnings(action="ignore"):
        found = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        found.append(torch.device("mps"))
    return found


@cache
def _fault(device: torch.device) -> str | None:
    """Try a small convolution on a device, and return what is wrong with it, if anything is."""
    numbers = made_up_pixels((4, 32, 32, 8)).astype(np.float32) / 255 - 0.5

    def convolved(place: torch.device) -> np.ndarray:
        image = upload(numbers, place).permute(0, 3, 1, 2)
        return torch.conv2d(image, image[:, :, :3, :3]).cpu().numpy()

    try:
        with warnings.catch_warnings(action="ignore"):
            found = convolved(device)
    except Exception as error:  # Drivers fail with several classes of error.
        return first_line(error)
    return None if is_close(found, convolved(CPU)) else "its arithmetic differs from the CPU's"


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def resolve_devices(name: str) -> list[torch.device]:
    """Return the working devices that `auto`, `cpu`, `mps`, `cuda` or `cuda:N` stands for.

    `auto` falls back to the CPU, and says why. A named device that does not work is an error.
    """
    if name == "cpu":
        return [CPU]
    listed = _accelerators()
    wanted = [device for device in listed if name in ("auto", device.type, str(device))]
    if not wanted and name != "auto":
        names = dict.fromkeys(["auto", "cpu", *(d.type for d in listed), *map(str, listed)])
        raise OptionError(f"--device {name} is not available here; use one of: {', '.join(names)}.")
    working = [device for device in wanted if _fault(device) is None]
    if not working and name != "auto":
        raise OptionError(
            f"--device {name} does not work ({_fault(wanted[0])}); update its driver, install a "
            "build of torch that suits it, or use --device cpu."
        )
    for device in wanted:
        if device not in working:
            instead = "the other cards are" if working else "the CPU is"
            _warn_once(f"The GPU {device} does not work ({_fault(device)}), so {instead} used.")
    return working or [CPU]


def probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Apply softmax over the classes; a single logit is the second of two classes."""
    if int(logits.shape[1]) == 1:
        positive = logits.sigmoid()
        return torch.cat([1 - positive, positive], 1)
    return logits.softmax(1)


def _forward(network: Any, features: bool, pixels: torch.Tensor, kind: BatchKind) -> torch.Tensor:
    def once(batch: torch.Tensor) -> torch.Tensor:
        if features:
            return torch.as_tensor(network.body.with_features(network.normalize(batch))).float()
        return probabilities(network(batch).contiguous().float())

    def averaged() -> torch.Tensor:
        if not kind.flipped:
            return once(pixels)
        total = once(pixels)
        for axes in FLIPS:
            total += once(pixels.flip(axes)).flip([axis + 1 for axis in axes])
        return total / 4

    if kind.precision == torch.float32:
        return averaged()
    with torch.autocast(pixels.device.type, kind.precision):
        return averaged()


def _replica(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """Return a copy for another thread, as a module may keep values on itself while it runs."""
    weights = chain(network.parameters(), network.buffers())
    shared = {id(tensor): tensor for tensor in weights if tensor.device == device}
    return copy.deepcopy(network, shared).to(device)


class TorchRuntime:
    """Runs a network on some devices for any number of threads. Every device runs the same code.

    It moves the network to the first device. With `features`, it gives a grader's logits and
    features instead of probabilities. On a CPU, `workers` runs that many copies on one core each.
    It works in float32 until `try_half` finds that less will do.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        devices: Sequence[torch.device],
        features: bool = False,
        workers: int | None = None,
    ) -> None:
        self._device = devices[0]
        self._traits = traits_of(self._device)
        self.precision = torch.float32
        by_core = workers is not None and not self._traits.is_accelerator
        if workers is not None and by_core:
            devices = [self._device] * workers
        with turn_on(self._device):
            network.to(self._device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        replicas = [network, *(_replica(network, device) for device in devices[1:])]
        forwards = [partial(_forward, replica, features) for replica in replicas]
        self._feeder = Feeder(list(zip(forwards, devices, strict=True)))
        if by_core:
            self._feeder.use_one_core_each()

    @property
    def name(self) -> str:
        return f"torch {self._device.type} {str(self.precision).removeprefix('torch.')}"

    def try_half(self, samples: np.ndarray, expected: np.ndarray) -> bool:
        """Use the device's faster precision from now on, if it keeps the float32 answers."""
        half = self._traits.half
        if half is None:
            return False
        try:
            if keeps_answers(self.one_by_one(samples, half), expected):
                self.precision = half
        except (RuntimeError, TypeError) as error:  # Some layers have no such form.
            log.debug("The network cannot run in %s: %s", half, error)
        return self.precision == half

    def one_by_one(self, samples: np.ndarray, precision: torch.dtype = torch.float32) -> np.ndarray:
        """Run samples one at a time, on all devices at once, and keep any NaN that they give."""
        kind = BatchKind(samples.shape[1:], 1, precision)
        requests = [ChipsRequest(sample[None], [kind]) for sample in samples]
        for request in requests:
            self._feeder.submit(request)
        return np.concatenate([request.wait()[0][0] for request in requests])

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        size = self.batch_size(*batch.shape[1:3])
        if not self._traits.is_accelerator:
            # Padding takes time on a CPU, so the batch is cut into even parts.
            size = math.ceil(len(batch) / math.ceil(len(batch) / size))
        kind = BatchKind(batch.shape[1:], size, self.precision)
        return self._ask(partial(ChipsRequest, batch), [kind] * len(batch))[0]

    def batch_size(self, height: int, width: int) -> int:
        """Return how many tiles or chips of a size make a full batch."""
        return min(max(self._traits.batch_pixels // (height * width), 1), _MOST_CHIPS)

    def blend(self, work: BlockWork) -> list[np.ndarray]:
        """Flip, blend and decide a block on the device, and return `work.results`."""
        plan = work.plan
        full = self.batch_size(plan.tile, plan.tile) if self._traits.is_accelerator else 1
        kinds = []
        for tile in work.tiles:
            # Tiles that the raster's edge cuts short are few, so they go in smaller batches.
            size = full if tile.shape == (plan.tile, plan.tile) else max(full // 4, 1)
            kinds.append(BatchKind((*tile.shape, 3), size, self.precision, plan.tta))
        return self._ask(partial(BlockRequest, work), kinds)

    def _ask(
        self, make: Callable[[list[BatchKind]], Request], kinds: list[BatchKind]
    ) -> list[np.ndarray]:
        """Return a request's results. Items that overflow half precision are done in float32."""
        request = make(kinds)
        self._feeder.submit(request)
        results, failed = request.wait()
        if not failed:
            return results
        if any(kinds[index].precision == torch.float32 for index in failed):
            raise NotNumbersError
        safer = [
            kind._replace(precision=torch.float32) if index in failed else kind
            for index, kind in enumerate(kinds)
        ]
        return self._ask(make, safer)


def checked_runtime(
    network: torch.nn.Module, name: str, samples: np.ndarray, features: bool = False
) -> TorchRuntime | None:
    """Return a runtime on the GPUs that `name` stands for, if they give the CPU's answers.

    None means that the CPU should do the work. The network itself stays on the CPU.
    """
    devices = resolve_devices(name)
    if not traits_of(devices[0]).is_accelerator:
        return None
    expected = TorchRuntime(network, [CPU], features)(samples[:1])
    try:
        runtime = TorchRuntime(copy.deepcopy(network), devices, features)
        found = runtime.one_by_one(samples)
        fault = None if is_close(found[:1], expected) else "its answers differ from the CPU's"
    except (RuntimeError, TypeError, ModelError) as error:
        fault = first_line(error)
    if fault is None:
        runtime.try_half(samples, found)
        return runtime
    if name != "auto":
        raise ModelError(f"--device {name} cannot run this model ({fault}); use --device cpu.")
    _warn_once(f"The GPU {devices[0]} cannot run this model ({fault}), so the CPU is used.")
    return None
