"""Copies that overlap a GPU's work, and kernels that give the same result each time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
    """cuDNN would otherwise pick kernels by timing, and run fp32 convolutions in TF32."""
    cudnn: Any = torch.backends.cudnn
    settings = (cudnn.conv, torch.backends.cuda.matmul)
    benchmark, precisions = cudnn.benchmark, [each.fp32_precision for each in settings]
    cudnn.benchmark = False
    for each in settings:
        each.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.benchmark = benchmark
        for each, precision in zip(settings, precisions, strict=True):
            each.fp32_precision = precision


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
