"""How a job runs its model: in which processes, on which fast path, and with which caches."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn

from trackeval.config.pipeline import Endpoint, Generate, Pipeline
from trackeval.data.image_reader import Decoding
from trackeval.distributed.fsdp import FsdpJoin
from trackeval.distributed.group import ProcessGroup
from trackeval.errors import ProcessError, TrackevalError
from trackeval.loading.checkpoint import Checkpoint, LoadedModel
from trackeval.loading.formats.markers import tokenizer_files
from trackeval.predict.card import TASK_CODE, UserCode
from trackeval.predict.digests import file_sha256
from trackeval.predict.errors import blamed_on
from trackeval.predict.model import Model
from trackeval.predict.runtime import Runtime
from trackeval.predict.user import UserFunction
from trackeval.runs.provenance import cores
from trackeval.runs.summary import FastPathUse


class FasterCalls(Protocol):
    """What a runtime needs of the engine's fast path."""

    @property
    def use(self) -> FastPathUse: ...

    def call(self, model: nn.Module, *inputs: Any, **named: Any) -> Any: ...

    def faster_layers(self, model: object) -> AbstractContextManager[None]: ...

    def side_by_side(
        self, model: nn.Module, work: Callable[[Any, Any], Any], pieces: Sequence[Any]
    ) -> list[Any] | None: ...


@dataclass
class JobRuntime(Runtime):
    """A runtime that shares the work with other processes, and may take a fast path."""

    group: ProcessGroup = field(default_factory=ProcessGroup)
    decoding: Decoding = field(default_factory=Decoding)
    join: FsdpJoin | None = None
    """Keeps the processes in step, if the model is sharded over all of them."""
    fast: FasterCalls | None = None

    @property
    def is_whole(self) -> bool:
        return self.join is None and self.group.mesh is None

    @property
    def can_call_head(self) -> bool:
        return self.join is None

    def call(self, model: Callable[..., Any], /, *inputs: Any, **named: Any) -> Any:
        if self.fast and isinstance(model, nn.Module):
            model = partial(self.fast.call, model)
        if self.is_whole:
            return super().call(model, *inputs, **named)
        forward = partial(super().call, model, *inputs, **named)
        try:
            with blamed_on(f"Running the model in process {self.group.rank}"):
                return self.join.forward(forward) if self.join else forward()
        except TrackevalError as error:  # The others are inside the pass, and cannot be told.
            raise ProcessError(str(error)) from error

    def call_each(
        self, model: Any, work: Callable[[Any, Any], Any], pieces: Sequence[Any]
    ) -> list[Any]:
        found = self.fast and self.fast.side_by_side(model, work, pieces)
        return found or super().call_each(model, work, pieces)

    def in_step(self) -> AbstractContextManager[None]:
        """Enclose work in which the processes may run the model unequally often."""
        return self.join.uneven_passes() if self.join else nullcontext()

    @property
    def lag(self) -> int:
        """How many batches the device is given before the first one's results are awaited."""
        return int(self.device.type == "cuda")

    def readers(self, light: bool) -> int:
        """Choose the number of reading threads. `light` reading is mostly Python, and gets none."""
        return 0 if light else max(1, min(cores() // self.group.local_size, 16))

    @contextmanager
    def beside_readers(self, readers: int) -> Iterator[None]:
        """Give torch one thread if the model is on a GPU, or each reader would use all cores."""
        before = torch.get_num_threads()
        if readers and self.device.type == "cuda":
            torch.set_num_threads(1)
        try:
            yield
        finally:
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)

    def release_memory(self) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).empty_cache()

    def describe(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return self.device.type


@dataclass
class JobModel(Model):
    """A model on its device, with its identity and what its checkpoint says of its use."""

    runtime: JobRuntime
    loaded: LoadedModel
    generate: Generate = field(default_factory=Generate)
    endpoint: Endpoint | None = None

    @classmethod
    def of(cls, loaded: LoadedModel, runtime: JobRuntime, pipeline: Pipeline) -> "JobModel":
        path = None if loaded.is_live else loaded.checkpoint.path
        generate = pipeline.evaluate.generate or Generate()
        return cls(loaded.module, path, runtime, loaded, generate, pipeline.load.endpoint)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.loaded.checkpoint

    @property
    def is_users(self) -> bool:
        """Whether the user's own function runs it, as `load.predictor` has it."""
        return isinstance(self.module, UserFunction)

    def with_classes(self, classes: list[str]) -> "JobModel":
        """Return the same model, as if its checkpoint named these classes."""
        named = copy.copy(self)  # It shares the tokenizers that have been read.
        named.loaded = replace(self.loaded, checkpoint=replace(self.checkpoint, classes=classes))
        return named

    def keep_task_code(self, code: UserCode, files: Mapping[str, bytes]) -> None:
        """Have a custom task's files stored with the run, for a version to carry."""
        self.loaded.task_code = code
        self.loaded.code_files |= {f"{TASK_CODE}/{name}": each for name, each in files.items()}

    def tokenizers_read(self) -> list[Any]:
        """Return transformers' own tokenizers that have been read so far, one for each folder."""
        inner = (each.inner for each in self._tokenizers.values())
        return list({each.name_or_path: each for each in inner}.values())

    def file_hashes(self) -> dict[str, str]:
        """Hash the model's files. A tokenizer beside a lone weights file counts if it was read."""
        is_read = any(tower is None for tower, _ in self._tokenizers)
        if not (is_read and self.path and self.path.is_file()):
            return self.loaded.hashes
        beside = tokenizer_files(self.path.parent)
        return self.loaded.hashes | {each.name: file_sha256(each) for each in beside}
