"""Feeds devices from one queue of requests, in batches that cross from one request to the next.

A worker waits for its own request, so the queue never holds more requests than there are workers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from queue import Empty, SimpleQueue

import torch

from ..errors import ModelError
from .requests import BatchKind, Request
from .transfers import is_out_of_memory, turn_on, wait_for

__all__ = ["Feeder", "Forward"]

Forward = Callable[[torch.Tensor, BatchKind], torch.Tensor]
"""Runs a network on one batch of uint8 pixels, and gives float32 outputs."""
_Item = tuple[Request, int]


class Feeder:
    """One queue, and a thread for each device that takes requests from it."""

    def __init__(self, networks: list[tuple[Forward, torch.device]]) -> None:
        self._waiting: SimpleQueue[Request] = SimpleQueue()
        self._lanes = [_Lane(forward, device, self._waiting) for forward, device in networks]

    def use_one_core_each(self) -> None:
        """Keep each thread to one core, which on a CPU beats sharing cores within a layer."""
        threads = torch.get_num_threads()
        for lane in self._lanes:
            # A thread takes the process's setting on its first call, and keeps its own after that.
            lane.thread.submit(torch.get_num_threads).result()
            lane.thread.submit(torch.set_num_threads, 1).result()
        torch.set_num_threads(threads)

    def submit(self, request: Request) -> None:
        self._waiting.put(request)
        for lane in self._lanes:
            lane.thread.submit(lane.work)


class _Lane:
    """One device's share of the work. A request stays on the device that took it."""

    def __init__(self, forward: Forward, device: torch.device, waiting: SimpleQueue[Request]):
        self.thread = ThreadPoolExecutor(1, "geodamage-device")
        self._forward = forward
        self._device = device
        self._waiting = waiting
        self._pending: dict[BatchKind, deque[_Item]] = {}
        self._fitting: dict[BatchKind, int] = {}
        """Smaller batch sizes, for the kinds that ran out of memory."""

    def work(self) -> None:
        """Run batches until nothing is left to do."""
        while self._pending or self._take():
            kind = next(iter(self._pending))
            size = self._fitting.get(kind, kind.size)
            try:
                with turn_on(self._device), torch.inference_mode():
                    self._fill(kind, size)
                    self._run(kind, size)
            except Exception as error:  # The workers raise it; otherwise they would wait for ever.
                self._fail(error)

    def _take(self) -> bool:
        """Take a request from the queue, if one is waiting."""
        try:
            request = self._waiting.get_nowait()
        except Empty:
            return False
        for index, kind in enumerate(request.kinds):
            self._pending.setdefault(kind, deque()).append((request, index))
        return True

    def _fill(self, kind: BatchKind, size: int) -> None:
        """Gather a full batch. Settle for less only when the device would otherwise stand idle."""
        while len(self._pending[kind]) < size:
            if not self._take():
                wait_for(self._device)
                if not self._take():
                    return

    def _run(self, kind: BatchKind, size: int) -> None:
        queued = self._pending[kind]
        chosen = [queued[position] for position in range(min(size, len(queued)))]
        parts = [
            (request, [index for _, index in items])
            for request, items in groupby(chosen, key=lambda item: item[0])
        ]
        try:
            outputs = self._forward(self._batch(parts, size), kind)
        except RuntimeError as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            self._fitting[kind] = size // 2
            return
        shares = outputs[: len(chosen)].split([len(items) for _, items in parts])
        for (request, items), share in zip(parts, shares, strict=True):
            request.receive(items, share)
        for _ in chosen:
            queued.popleft()
        # What is left goes to the back, so that a common kind cannot hold up a rare one.
        del self._pending[kind]
        if queued:
            self._pending[kind] = queued

    def _batch(self, parts: list[tuple[Request, list[int]]], size: int) -> torch.Tensor:
        """Join the parts, and pad them to the full size.

        Libraries choose their arithmetic by a batch's size, so a short batch would round
        differently, and the answer would depend on which workers happened to be waiting.
        """
        inputs = [request.inputs(items, self._device) for request, items in parts]
        missing = size - sum(len(part) for part in inputs)
        return torch.cat([*inputs, inputs[0][:1].expand(missing, -1, -1, -1)])

    def _fail(self, error: Exception) -> None:
        if is_out_of_memory(error):
            error = ModelError(
                f"The device {self._device} is out of memory; use a smaller --tile or --block, "
                "or --device cpu."
            )
        for queued in self._pending.values():
            for request, _ in queued:
                if not request.future.done():
                    request.future.set_exception(error)
        self._pending.clear()
