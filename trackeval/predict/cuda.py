"""Copies that overlap a GPU's work, and kernels that give the same result each time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor


def can_pin(value: Any) -> bool:
    return type(value) is Tensor and value.is_cpu and value.layout == torch.strided


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device on a stream of its own, during the batch before."""
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        moved = tensor.contiguous().pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    moved.record_stream(computing)
    return moved


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start copying a tensor to the host. The function that is returned waits for it."""
    host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    host.copy_(tensor, non_blocking=True)
    arrived = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> Tensor:
        arrived.synchronize()
        return host

    return wait


class _ExactKernels:
    """Keeps cuDNN from picking kernels by timing, and from running fp32 work in TF32.

    The switches belong to the whole process, so of passes that overlap in threads the first sets
    them and the last restores them.
    """

    def __init__(self) -> None:
        self._lock, self._passes, self._switches = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._passes:
                self._switches.enter_context(_exact_switches())
            self._passes += 1
        try:
            yield
        finally:
            with self._lock:
                self._passes -= 1
                if not self._passes:
                    self._switches.close()


exact_kernels = _ExactKernels()


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Use exact kernels, and make this the GPU that a model means by plain `cuda`."""
    with torch.cuda.device(-1 if device.index is None else device.index), exact_kernels():
        yield


@contextmanager
def _exact_switches() -> Iterator[None]:
    """Turn off TF32 and cuDNN's timing, in both of torch's sets of switches, which must agree."""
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
