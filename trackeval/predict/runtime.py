"""Where and how a model runs: its device and its precision."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import cuda
from .cache import ArrayCache
from .errors import TrackevalError

TOLERANCE = {"fp32": 1e-4, "bf16": 3e-2, "fp16": 5e-3}
"""The largest difference that is accepted, as a share of the largest output."""

CPU = torch.device("cpu")
HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "_STATUS_ALLOC_FAILED",
    "_ALLOCATION_FAILED",
)


@dataclass
class Runtime:
    """Runs a model's forward passes, and moves tensors to and from its device."""

    device: torch.device
    precision: str = "fp32"
    disk: ArrayCache | None = None
    """Where prepared inputs are kept between runs."""
    is_narrow: bool = field(default=False, kw_only=True)
    """Whether the weights themselves are in half precision, and not only the arithmetic."""
    autocasts: bool = field(default=True, kw_only=True)
    """False for a model that chooses the type of each operation itself."""

    @property
    def is_whole(self) -> bool:
        """Whether all of the model is in this process."""
        return True

    @property
    def can_call_head(self) -> bool:
        """Whether a language model's last layer works outside the model's own forward pass."""
        return True

    def call(self, model: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        """Run a forward pass. Half precision is autocast, so the weights stay as they are."""
        half = HALF.get(self.precision)
        inputs, named = tuple(map(self.narrowed, inputs)), self.all_narrowed(named)
        autocast = torch.autocast(self.device.type, half, enabled=bool(half) and self.autocasts)
        exact = cuda.running_on(self.device) if self.device.type == "cuda" else nullcontext()
        with torch.no_grad(), autocast, exact:
            return model(*inputs, **named)

    def narrowed(self, value: Any) -> Any:
        """Give an input the type of narrow weights, since autocast does not for every layer."""
        is_float = isinstance(value, Tensor) and value.is_floating_point()
        half = HALF.get(self.precision)
        return value.to(half) if half and is_float and self.is_narrow else value

    def all_narrowed(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.narrowed(each) for name, each in named.items()}

    def call_each(
        self, model: Any, work: Callable[[Any, Any], Any], pieces: Sequence[Any]
    ) -> list[Any]:
        """Return `work(model, piece)` for pieces that cannot share a pass, as clips cannot."""
        return [self.call(work, model, piece) for piece in pieces]

    def move(self, value: Any) -> Any:
        """Put the tensors in nested mappings, tuples and lists on the device."""
        if isinstance(value, Mapping):
            return {name: self.move(item) for name, item in value.items()}
        if type(value) in (tuple, list):
            return type(value)(map(self.move, value))
        if self.device.type == "cuda" and cuda.can_pin(value):
            return cuda.upload(value, self.device)
        return value.to(self.device) if hasattr(value, "to") else value

    def stack(self, samples: Sequence[Tensor]) -> Tensor:
        """Make a batch on the device of tensors that have one shape and one type."""
        if not all(each.is_cpu for each in samples):
            return torch.stack([self.move(each) for each in samples])
        shape, is_cuda = (len(samples), *samples[0].shape), self.device.type == "cuda"
        batch = torch.empty(shape, dtype=samples[0].dtype, pin_memory=is_cuda)
        if all(type(each) is Tensor and each.dtype == torch.uint8 for each in samples):
            # torch would wake all its threads for each image, which takes ten times as long.
            np.stack([each.numpy() for each in samples], out=batch.numpy())
        else:
            torch.stack(list(samples), out=batch)
        return cuda.upload(batch, self.device) if is_cuda else batch.to(self.device)

    def fetch(self, columns: Mapping[str, Any]) -> Callable[[], dict[str, Any]]:
        """Start copying the tensors to the host. The function that is returned waits for them."""
        copies = {name: _fetching(column) for name, column in columns.items()}
        return lambda: {name: wait() for name, wait in copies.items()}

    def require_finite(self, columns: Mapping[str, Any], ids: Sequence[str]) -> None:
        """Refuse NaN and infinity in a column that is a tensor, or has one for each sample."""
        for column in columns.values():
            if isinstance(column, Tensor):
                finite = column.isfinite().reshape(len(ids), -1).all(1).tolist()
            elif _is_ragged(column):
                finite = [bool(each.isfinite().all()) for each in column]
            else:
                continue
            if not all(finite):
                remedy = (
                    "Check the weights: training may have diverged."
                    if self.precision == "fp32"
                    else "Try evaluate.precision=fp32."
                )
                raise TrackevalError(
                    f"The model's output is not finite (NaN or infinity) for sample "
                    f"{ids[finite.index(False)]} in {self.precision}. {remedy}"
                )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY)
    )


def _is_ragged(column: Any) -> bool:
    return isinstance(column, list) and bool(column) and all(isinstance(x, Tensor) for x in column)


def _fetching(column: Any) -> Callable[[], Any]:
    if isinstance(column, Tensor):
        return cuda.download(column) if column.is_cuda else column.cpu
    if _is_ragged(column):
        copies = list(map(_fetching, column))
        return lambda: [wait() for wait in copies]
    return lambda: column
