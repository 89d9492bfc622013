"""What a worker asks of a device: outputs for some chips, or the classes of a block of tiles.

Apart from making one, everything here happens on the device, in the thread that feeds it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from .tiling import BlockWork, Fading
from .transfers import download, upload

__all__ = ["BatchKind", "BlockRequest", "ChipsRequest", "Request"]


class BatchKind(NamedTuple):
    """Items of one kind may share a batch, whichever requests they come from."""

    shape: tuple[int, ...]
    size: int
    """The number of items in a batch."""
    precision: torch.dtype
    flipped: bool = False


class Request(ABC):
    """Some items, each with its kind, that are cut from one array of pixels."""

    def __init__(self, pixels: np.ndarray, kinds: list[BatchKind]) -> None:
        self.kinds = kinds
        self.future: Future[Callable[[], list[np.ndarray]]] = Future()
        self._source = pixels
        self._pixels: torch.Tensor | None = None
        self._finite: list[torch.Tensor] = []
        self._order: list[int] = []

    def inputs(self, items: list[int], device: torch.device) -> torch.Tensor:
        """Return some items as uint8 (n, h, w, channels). The pixels are uploaded once."""
        if self._pixels is None:
            self._pixels = upload(self._source, device)
        return self._cut(self._pixels, items)

    def receive(self, items: list[int], outputs: torch.Tensor) -> None:
        """Take in the network's outputs for some items. After the last, start sending results."""
        self._finite.append(outputs.flatten(1).sum(1).isfinite())
        self._order += items
        self._add(items, outputs)
        if len(self._order) == len(self.kinds):
            self._pixels = None
            self.future.set_result(download([torch.cat(self._finite), *self._results()]))

    def wait(self) -> tuple[list[np.ndarray], set[int]]:
        """Return the results, and the items whose outputs were not numbers."""
        finite, *results = self.future.result()()
        return results, set(np.array(self._order)[~finite].tolist())

    @abstractmethod
    def _cut(self, pixels: torch.Tensor, items: list[int]) -> torch.Tensor: ...

    @abstractmethod
    def _add(self, items: list[int], outputs: torch.Tensor) -> None: ...

    @abstractmethod
    def _results(self) -> list[torch.Tensor]: ...


class ChipsRequest(Request):
    """Asks for the network's outputs for each row of an array."""

    def __init__(self, chips: np.ndarray, kinds: list[BatchKind]) -> None:
        super().__init__(chips, kinds)
        self._outputs: list[torch.Tensor] = []

    def _cut(self, pixels: torch.Tensor, items: list[int]) -> torch.Tensor:
        return pixels[upload(np.array(items), pixels.device)]

    def _add(self, items: list[int], outputs: torch.Tensor) -> None:
        self._outputs.append(outputs)

    def _results(self) -> list[torch.Tensor]:
        outputs = torch.cat(self._outputs)
        return [outputs[upload(np.argsort(self._order), outputs.device)]]


class BlockRequest(Request):
    """Asks for a block's classes, as uint8, and for the whole-number scores at its rims."""

    def __init__(self, work: BlockWork, kinds: list[BatchKind]) -> None:
        super().__init__(work.rgb, kinds)
        self._work = work
        self._places = [tile.within(work.reach) for tile in work.tiles]
        self._scores: torch.Tensor | None = None

    def _cut(self, pixels: torch.Tensor, items: list[int]) -> torch.Tensor:
        return torch.stack([pixels[self._places[item]] for item in items])

    def _add(self, items: list[int], outputs: torch.Tensor) -> None:
        work = self._work
        if self._scores is None:
            shape = outputs.shape[1], *work.reach.shape
            self._scores = outputs.new_zeros(shape, dtype=torch.int32)
        for item, output in zip(items, outputs, strict=True):
            weights = _weights(work.plan.fading(work.tiles[item]), outputs.device)
            self._scores[:, *self._places[item]].add_((output * weights).int())

    def _results(self) -> list[torch.Tensor]:
        return self._work.results(self._scores)


@lru_cache(maxsize=64)
def _weights(fading: Fading, device: torch.device) -> torch.Tensor:
    return upload(fading.weights(), device)
