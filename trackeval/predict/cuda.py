"""Copies that overlap a GPU's work, and kernels that give the same result each time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor


def can_pin(value: Any) -> bool:
    ordinary = type(value) is Tensor and value.is_cpu and value.layout == torch.strided
    return ordinary and value.is_contiguous()


def stack_pinned(samples: Sequence[Tensor]) -> Tensor:
    batch = torch.empty(len(samples), *samples[0].shape, dtype=samples[0].dtype, pin_memory=True)
    return torch.stack(list(samples), out=batch)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy on a stream of its own, while the device still works on the batch before."""
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        moved = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    moved.record_stream(computing)
    return moved


def download(tensor: Tensor) -> Callable[[], Tensor]:
    host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    host.copy_(tensor, non_blocking=True)
    arrived = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> Tensor:
        arrived.synchronize()
        return host

    return wait


@contextmanager
def exact_kernels() -> Iterator[None]:
    """cuDNN would otherwise pick kernels by timing, and run fp32 convolutions and RNNs in TF32.

    Torch has an older and a newer set of switches, and refuses to read them while they disagree.
    """
    backends: Any = torch.backends
    cudnn, restore = backends.cudnn, ExitStack()
    exact = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
    for each in (*exact, cudnn):
        restore.callback(setattr, each, "fp32_precision", each.fp32_precision)
    restore.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
    with suppress(RuntimeError):
        restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
    with suppress(RuntimeError):
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    with restore:
        cudnn.benchmark = cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for each in exact:
            each.fp32_precision = "ieee"
        yield


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
