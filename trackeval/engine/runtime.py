"""The device and the precision that a model runs with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_BATCH_VALUES = {"cpu": 16 * 3 * 224 * 224, "cuda": 128 * 3 * 224 * 224, "mps": 64 * 3 * 224 * 224}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str = "fp32"

    def call(self, model: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        """Run a forward pass. Half precision is autocast, so the weights stay as they are."""
        half = _HALF.get(self.precision)
        autocast = torch.autocast(self.device.type, half, enabled=half is not None)
        with torch.no_grad(), autocast, self._repeatable():
            return model(*inputs, **named)

    def move(self, value: Any) -> Any:
        """Put the tensors in nested mappings, tuples and lists on the device."""
        if isinstance(value, Mapping):
            return {name: self.move(item) for name, item in value.items()}
        if type(value) in (tuple, list):
            return type(value)(map(self.move, value))
        return value.to(self.device) if hasattr(value, "to") else value

    def batch_size_for(self, values_per_sample: int) -> int:
        fitting = _BATCH_VALUES.get(self.device.type, _BATCH_VALUES["cpu"]) // values_per_sample
        return max(1, min(256, fitting))

    def require_finite(self, outputs: Tensor, ids: Sequence[str]) -> None:
        finite = torch.isfinite(outputs).reshape(len(ids), -1).all(1)
        if not finite.all():
            remedy = (
                "Check the weights: training may have diverged."
                if self.precision == "fp32"
                else "Try evaluate.precision=fp32."
            )
            raise TrackevalError(
                f"The model's output is not finite (NaN or infinity) for sample "
                f"{ids[int(finite.int().argmin())]} in {self.precision}. {remedy}"
            )

    def release_memory(self) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).empty_cache()

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return self.device.type

    @contextmanager
    def _repeatable(self) -> Iterator[None]:
        """cuDNN would otherwise pick kernels by timing, and run fp32 convolutions in TF32."""
        if self.device.type != "cuda":
            yield
            return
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


def choose_runtime(device: str, precision: str) -> Runtime:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = (present if torch.cuda.is_available() else []) + (
        ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    )
    name = {"auto": present[0], "cuda": "cuda:0"}.get(device, device)
    if name not in present:
        raise TrackevalError(
            f"evaluate.device is {device}, but torch finds only {', '.join(present)} here. "
            "Choose one of those, or `auto`."
        )
    return Runtime(torch.device(name), precision)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(text in str(error) for text in ("out of memory", "can't allocate memory"))
    )
