"""Where and how a model runs: its device, precision, processes and fast path."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.config.pipeline import Evaluate
from trackeval.data.cache import SampleCache
from trackeval.distributed.fsdp import FsdpJoin
from trackeval.distributed.group import ProcessGroup
from trackeval.errors import ProcessError, TrackevalError
from trackeval.evaluation.optimize.fast_path import FastPath
from trackeval.predict import cuda
from trackeval.predict.errors import blamed_on
from trackeval.runs.provenance import cores
from trackeval.utils.disk_cache import DiskCache

_STREAM = 10_000  # How long a stream is taken to be, in choosing a fast path.
_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_BATCH_VALUES = {"cpu": 32 * 3 * 224 * 224, "cuda": 128 * 3 * 224 * 224, "mps": 64 * 3 * 224 * 224}


@dataclass
class Runtime:
    """Runs a model's forward passes, and moves tensors to and from its device."""

    device: torch.device
    precision: str = "fp32"
    group: ProcessGroup = field(default_factory=ProcessGroup)
    cache: SampleCache | None = None
    gpu_decode: bool = False
    disk: DiskCache | None = None
    join: FsdpJoin | None = None
    """For a model that is sharded over all the processes."""
    fast: FastPath | None = None

    def call(self, model: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
        """Run a forward pass. Half precision is autocast, so the weights stay as they are."""
        if self.fast and isinstance(model, nn.Module):
            model = partial(self.fast.call, model)
        forward = partial(self._forward, model, inputs, named)
        if self.join is None and self.group.mesh is None:
            return forward()
        try:
            with blamed_on(f"Running the model in process {self.group.rank}"):
                return self.join.forward(forward) if self.join else forward()
        except TrackevalError as error:  # The others are inside the pass, and cannot be told.
            raise ProcessError(str(error)) from error

    def in_step(self) -> AbstractContextManager[None]:
        """Enclose work in which the processes may run the model unequally often."""
        return self.join.uneven_passes() if self.join else nullcontext()

    def optimize(self, settings: Evaluate, inputs: int | None) -> None:
        """Allow the fast path from now on. `inputs` is how many the model will get, if known."""
        if self.group.mesh is None and (settings.optimize or settings.compile):
            each = (inputs or _STREAM) / self.group.layout.replicas
            self.fast = FastPath(
                self.device, self.precision, each, settings.optimize, settings.compile, self.disk
            )

    @property
    def lag(self) -> int:
        """How many batches the device is given before the first one's results are awaited."""
        return int(self.device.type == "cuda")

    def readers(self, light: bool) -> int:
        """Threads that mostly run Python would only take turns at the interpreter's lock."""
        return 0 if light else max(1, min(cores() // self.group.local_size, 12))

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
        if self.device.type == "cuda" and all(each.is_cpu for each in samples):
            return cuda.upload(cuda.stack_pinned(samples), self.device)
        if self.device.type == "cuda":
            samples = [self.move(each) for each in samples]
        return torch.stack(list(samples)).to(self.device)

    def fetch(self, columns: Mapping[str, Any]) -> Callable[[], dict[str, Any]]:
        """Start copying the tensors to the host. The function that is returned waits for them."""
        tensors = {name: each for name, each in columns.items() if isinstance(each, Tensor)}
        copies = {name: cuda.download(t) if t.is_cuda else t.cpu for name, t in tensors.items()}
        return lambda: dict(columns) | {name: wait() for name, wait in copies.items()}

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

    def _forward(self, model: Any, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        half = _HALF.get(self.precision)
        autocast = torch.autocast(self.device.type, half, enabled=half is not None)
        exact = cuda.exact_kernels() if self.device.type == "cuda" else nullcontext()
        with torch.no_grad(), autocast, exact:
            return model(*inputs, **named)
