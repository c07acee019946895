"""Small pieces of a batch side by side, each on its own core.

A piece stays in its core's cache, and no core waits for another at the end of every layer.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from trackeval.engine.optimize.calls import Call, concatenated
from trackeval.engine.optimize.first_token import cut_last_block
from trackeval.engine.optimize.linear_layers import keep_convolutions_on_onednn
from trackeval.predict.torch_internals import pytree

Runner = Callable[[Call], Any]

MOST_WORKERS = 8  # More would wait for the interpreter's lock; further cores go to each worker.


class MicroBatches:
    """Runs a batch as micro-batches in a pool of threads."""

    def __init__(self, make: Callable[[], Runner], cores: int, piece: Callable[[Call], int]):
        """`make` gives each worker its runner; `piece` tells how many samples it takes."""
        self.count = min(cores, MOST_WORKERS)
        self._make, self._piece, self._threads = make, piece, cores // self.count
        self._local = threading.local()
        self._pool = ThreadPoolExecutor(self.count, "trackeval-micro-batch")

    def __call__(self, call: Call) -> Any:
        size, threads = min(self._piece(call), -(-len(call) // self.count)), torch.get_num_threads()
        # As many pieces for each worker, and all of nearly one size.
        pieces = min(len(call), self.count * -(-len(call) // (size * self.count)))
        cuts = [len(call) * n // pieces for n in range(pieces + 1)]
        try:
            return concatenated(list(self._pool.map(self._run, map(call.rows, cuts, cuts[1:]))))
        finally:
            # A worker's setting is also the default for new threads.
            torch.set_num_threads(threads)

    def _run(self, call: Call) -> Any:
        if not hasattr(self._local, "runner"):
            torch.get_num_threads()  # A thread's first call would overwrite its own setting.
            torch.set_num_threads(self._threads)
            self._local.runner = self._make()
        with torch.no_grad():
            return self._local.runner(call)


class Lanes:
    """Runs pieces that are calls of their own, on as many threads as there are pieces or cores."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._idle = model, list[nn.Module]()

    def run(self, work: Callable[[Any, Any], Any], pieces: Sequence[Any]) -> list[Any]:
        cores = torch.get_num_threads()
        count = min(cores, MOST_WORKERS, len(pieces))
        self._idle += [_copy_for_lane(self._model) for _ in range(count - len(self._idle))]

        def run_one(piece: Any) -> Any:
            torch.get_num_threads()  # A thread's first call would overwrite its own setting.
            torch.set_num_threads(cores // count)
            model = self._idle.pop()
            try:
                with torch.no_grad():
                    found = work(model, piece)
                return pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, found)
            finally:
                self._idle.append(model)

        pool = ThreadPoolExecutor(count, "trackeval-lane")
        try:
            return list(pool.map(run_one, pieces))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            torch.set_num_threads(cores)


def _sharing_weights(model: nn.Module) -> nn.Module:
    """Copy a model's modules but share its weights, since a module may keep state in a pass."""
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return copy.deepcopy(model, shared)


def _copy_for_lane(model: nn.Module) -> nn.Module:
    """Copy a model so that its convolutions get the fastest layout and library."""
    copied = _sharing_weights(model)
    keep_convolutions_on_onednn(copied)
    for layer in copied.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: tuple(map(to_channels_last, inputs)))
    return copied


def replica(model: nn.Module, *, channels_last: bool, first_token: bool) -> Runner:
    copied = _sharing_weights(model)
    if first_token:
        cut_last_block(copied)
    if not channels_last:
        return lambda call: call.on(copied)
    return lambda call: call.mapped(to_channels_last).on(copied)


def to_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
