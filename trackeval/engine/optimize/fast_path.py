"""Choosing a faster backend for a model, and checking it against the plain one on real samples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from trackeval.engine.optimize.calls import Call, UnsuitedError, tensors_by_sample
from trackeval.engine.optimize.first_token import reads_first_token
from trackeval.engine.optimize.linear_layers import on_onednn
from trackeval.engine.optimize.micro_batches import (
    MOST_WORKERS,
    Lanes,
    MicroBatches,
    Runner,
    replica,
    to_channels_last,
)
from trackeval.engine.optimize.onnx_runtime import exported
from trackeval.engine.optimize.workload import Workload, measured
from trackeval.errors import brief
from trackeval.predict.runtime import TOLERANCE
from trackeval.predict.torch_internals import has_forward_hooks
from trackeval.runs.summary import FastPathUse
from trackeval.utils.disk_cache import DiskCache

CHECKED_SAMPLES = 4
_WHOLE = "lanes, whole samples"

# Multiply-adds. A core does about 3e10 a second, and an export takes two seconds or more.
WORTH_MICRO_BATCHES = 1e11
WORTH_EXPORT = 2e11
_LEAST_PER_SAMPLE = 1e7
_EXPORT_PER_WEIGHT = 5e3
_MOST_EXPORTED_WEIGHTS = 4e8  # An ONNX graph holds at most 2 GB.
_CONVOLVED_VALUES = 3 * 224 * 224
_ROWS_PER_PRODUCT = 768  # Enough to pay for reading a weight matrix, and still near the cache.


@dataclass
class Backend:
    """One way to run the model. Its name is stored as `fast_path.used`."""

    name: str
    run: Runner
    shapes: list[torch.Size] | None = None
    """Each argument's shape after the first dimension, if the backend holds only for those."""

    def takes(self, call: Call) -> bool:
        fits = self.shapes is None or self.shapes == _shapes(call)
        return call.is_by_sample() and fits


@dataclass
class FastPath:
    """Runs each model on the fastest backend that gave the plain model's outputs."""

    device: torch.device
    precision: str
    samples: float
    """How many this process is expected to score."""
    optimize: bool = True
    compile: bool = False
    disk: DiskCache | None = None
    has_backends: bool = True
    """False if the model's inputs have too many shapes for an export or micro-batches to pay."""
    use: FastPathUse = field(default_factory=lambda: FastPathUse(used=""))
    _backends: dict[nn.Module, Backend | None] = field(default_factory=dict)
    _lanes: dict[nn.Module, Lanes | None] = field(default_factory=dict)

    @contextmanager
    def faster_layers(self, model: object) -> Iterator[None]:
        """Give the model's linear layers the fastest kernel of this CPU during the block."""
        if not (self._is_for_cpu and not self.compile and isinstance(model, nn.Module)):
            yield
            return
        with on_onednn(model) as self.use.onednn_layers:
            yield

    def call(self, model: nn.Module, *inputs: Any, **named: Any) -> Any:
        if not self.has_backends:
            return model(*inputs, **named)
        call = Call(inputs, named)
        if model not in self._backends:
            suits = call.is_by_sample() and self._may_pay(model, call) and self._is_plain(model)
            self._backends[model] = (
                self._choose(model, call.rows(0, CHECKED_SAMPLES)) if suits else None
            )
        if (backend := self._backends[model]) and backend.takes(call):
            try:
                return backend.run(call)
            except Exception as error:
                output = call.on(model)  # If this fails too, the fault is the model's own.
                self._backends[model], self.use.used = None, f"{backend.name}, then plain"
                self.use.refused.append(f"{backend.name}: {brief(error, 160)}")
                return output
        return model(*inputs, **named)

    def side_by_side(
        self, model: nn.Module, work: Callable[[Any, Any], Any], pieces: Sequence[Any]
    ) -> list[Any] | None:
        """Give whole pieces to copies of the model as it is. None if that would not pay."""
        if model not in self._lanes:
            is_large = sum(each.numel() for each in model.parameters()) >= _LEAST_PER_SAMPLE
            self._lanes[model] = (
                Lanes(model) if self._is_for_cpu and is_large and self._is_plain(model) else None
            )
        if not (lanes := self._lanes[model]) or min(len(pieces), torch.get_num_threads()) < 2:
            return None
        try:
            found = lanes.run(work, pieces)
        except Exception as error:  # If the fault is the model's own, the plain one will show it.
            self._lanes[model], self.use.used = None, self.use.used and f"{_WHOLE}, then plain"
            self.use.refused.append(f"{_WHOLE}: {brief(error, 160)}")
            return None
        self.use.used = _WHOLE
        return found

    @property
    def _is_for_cpu(self) -> bool:
        return self.optimize and (self.device.type, self.precision) == ("cpu", "fp32")

    def _may_pay(self, model: nn.Module, call: Call) -> bool:
        """Tell, from a cheap upper bound on the work, whether a faster backend could pay."""
        most = sum(each.numel() for each in model.parameters()) * call.tensors[0][0].numel()
        return self.compile or most * self.samples >= WORTH_MICRO_BATCHES

    def _is_plain(self, model: nn.Module) -> bool:
        for module in model.modules():
            if has_forward_hooks(module):
                self.use.refused.append("the model has hooks, which only it can run")
                return False
            if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule):
                return False
        return True

    def _choose(self, model: nn.Module, sample: Call) -> Backend | None:
        expected, work = measured(model, sample)
        for name, build in self._candidates(model, sample, work):
            try:
                wanted = tensors_by_sample(expected, len(sample))
                backend = build(name)
                difference = _difference(
                    tensors_by_sample(backend.run(sample), len(sample)), wanted
                )
                if not difference <= TOLERANCE[self.precision]:
                    raise UnsuitedError(f"it differs from the plain model by {difference:.2g}")
            except Exception as error:
                why = error if isinstance(error, UnsuitedError) else brief(error, 160)
                self.use.refused.append(f"{name}: {why}")
                continue
            self.use.used, self.use.checked, self.use.difference = name, len(sample), difference
            return backend
        return None

    def _candidates(
        self, model: nn.Module, sample: Call, work: Workload
    ) -> Iterator[tuple[str, Callable[[str], Backend]]]:
        """Yield the backends that should pay for their set-up, the fastest first."""
        convolves, cores = work.convolutional, torch.get_num_threads()
        arranged = to_channels_last if convolves and self.precision != "fp32" else _same
        if self.compile:
            compiled = torch.compile(model)
            yield "torch.compile", partial(Backend, run=lambda c: c.mapped(arranged).on(compiled))
        if not self.optimize:
            return
        if self.device.type == "cuda" and arranged is not _same:
            yield "channels last", partial(Backend, run=lambda c: c.mapped(arranged).on(model))
        everything = work.total * self.samples
        if not self._is_for_cpu or work.total < _LEAST_PER_SAMPLE:
            return
        piece = partial(_piece, work, sample)
        worth = cores * (WORTH_EXPORT + _EXPORT_PER_WEIGHT * work.weights)
        if convolves and work.weights < _MOST_EXPORTED_WEIGHTS and everything >= worth:

            def in_onnx_runtime(name: str) -> Backend:
                run = exported(model, sample, cores // min(cores, MOST_WORKERS), self.disk)
                return Backend(name, MicroBatches(lambda: run, cores, piece), _shapes(sample))

            yield "ONNX Runtime", in_onnx_runtime
        if everything < WORTH_MICRO_BATCHES:
            return

        def in_micro_batches(name: str, first_token: bool = False) -> Backend:
            make = partial(replica, model, channels_last=convolves, first_token=first_token)
            return Backend(name, MicroBatches(make, cores, piece))

        if reads_first_token(model):
            yield "lanes, first token", partial(in_micro_batches, first_token=True)
        yield "lanes", in_micro_batches


def merge_uses(uses: list[FastPathUse | None]) -> FastPathUse:
    """Combine the processes' reports of the backend that each has chosen."""
    tried = [use for use in uses if use and (use.used or use.refused)]
    return FastPathUse(
        used=" and ".join(dict.fromkeys(use.used or "plain" for use in tried)) or "plain",
        checked=sum(use.checked for use in tried),
        difference=max((use.difference for use in tried), default=0),
        refused=list(dict.fromkeys(reason for use in tried for reason in use.refused)),
        onednn_layers=max((use.onednn_layers for use in uses if use), default=0),
    )


def _piece(work: Workload, sample: Call, call: Call) -> int:
    values = call.tensors[0][0].numel()
    if work.convolutional:
        return max(1, _CONVOLVED_VALUES // values)
    if not call.tensors[0].is_floating_point():
        return max(1, round(_ROWS_PER_PRODUCT / values))  # Tokens.
    rows = work.total / work.weights * values / sample.tensors[0][0].numel()
    return max(1, round(_ROWS_PER_PRODUCT / rows))


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _shapes(call: Call) -> list[torch.Size]:
    return [getattr(each, "shape", torch.Size())[1:] for each in call.tensors]


def _difference(found: list[torch.Tensor], wanted: list[torch.Tensor]) -> float:
    if [(t.shape, t.dtype) for t in found] != [(t.shape, t.dtype) for t in wanted]:
        raise UnsuitedError("its outputs have other shapes or types")
    pairs = [(a.double(), b.double()) for a, b in zip(found, wanted, strict=True)]
    shares = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]
    return float(torch.stack(shares).max())
