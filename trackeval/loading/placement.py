"""Choosing a device and a precision, and putting a model on the device."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from trackeval.config.pipeline import Evaluate
from trackeval.errors import TrackevalError, UsageError
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.building.half import stored_precision
from trackeval.predict.building.model import runs_only_on_cpu
from trackeval.predict.runtime import is_out_of_memory
from trackeval.predict.user import UserFunction
from trackeval.predict.weights.onnx import OnnxModel
from trackeval.predict.weights.state_dicts import Weights, tensors_of

_WIDENING = 4
"""The memory needed to widen one stored byte to fp32: itself, two more, and one to work in."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_precision(asked: str, device: torch.device, copies: float, weights: Weights) -> str:
    """Resolve `auto`: fp32 on a CPU with the memory for `copies` of it, else the stored type."""
    if asked != "auto":
        return asked
    needed = _WIDENING * copies * sum(tensor.nbytes for tensor in tensors_of(weights).values())
    return "fp32" if device.type == "cpu" and needed <= _memory() else stored_precision(weights)


def _memory() -> int:
    """Return this process's memory limit. The free memory would vary from run to run."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # No limit is written as `max`.
            limits.append(int(Path(file).read_text()))
    with suppress(AttributeError):  # Only Linux has these.
        limits += [psutil.Process().rlimit(n)[0] for n in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return int(min(limit for limit in limits if limit > 0))


def place_model(model: LoadedModel, settings: Evaluate, device: torch.device) -> torch.device:
    """Move the model to the device, and return where it is: some kinds stay on the CPU."""
    if isinstance(model.module, UserFunction):
        if (
            settings.precision not in ("auto", "fp32")
            or settings.device not in ("auto", "cpu")
            or settings.compile
        ):
            raise UsageError(
                "load.predictor's function chooses its own device and precision. Remove "
                "evaluate.precision, evaluate.device and evaluate.compile."
            )
        return torch.device("cpu")
    if isinstance(model.module, OnnxModel):
        if settings.precision not in ("auto", "fp32") or settings.device not in ("auto", "cpu"):
            raise UsageError(
                "An ONNX model runs on the CPU, in the types that it was exported with. Remove "
                "evaluate.precision and evaluate.device."
            )
        return torch.device("cpu")
    if runs_only_on_cpu(model.module):
        if settings.device not in ("auto", "cpu"):
            raise UsageError("torch runs quantized layers on the CPU. Remove evaluate.device.")
        return torch.device("cpu")
    with fitting_on(device):
        model.module.to(device)
    return device


@contextmanager
def fitting_on(device: torch.device) -> Iterator[None]:
    """Enclose the loading of weights, and say what to do if the device has no room for them."""
    try:
        yield
    except (RuntimeError, TrackevalError) as error:
        if device.type == "cpu" or not is_out_of_memory(error.__cause__ or error):
            raise
        raise TrackevalError(
            f"The weights do not fit the memory of {device}. Split the model with "
            "evaluate.parallel.tensor or evaluate.parallel.pipeline."
        ) from None


def choose_device(device: str, local_rank: int, processes: int) -> torch.device:
    """Choose this process's device. `auto` skips MPS, which lacks float64 and can fail in CI."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = present if device != "cpu" and torch.cuda.is_available() else []
    present += ["cpu", "mps"] if processes == 1 and torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(device, device)
    if name == "cuda:0" and device != name:
        name = f"cuda:{local_rank}"
    if name not in present:
        raise TrackevalError(
            f"evaluate.device is {device}, but torch finds only {', '.join(present)} here. "
            "Choose one of those, or `auto`."
        )
    return torch.device(name)
