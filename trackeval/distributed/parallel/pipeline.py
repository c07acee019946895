"""Pipeline parallelism: each process has some of the blocks, and runs the model's own `forward`.

On later stages, whatever comes before the blocks returns the incoming activation instead. On
earlier stages, the pass is stopped after the last block.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

from trackeval.distributed.parallel.families import Network
from trackeval.errors import TrackevalError, brief
from trackeval.predict.building import meta_init
from trackeval.predict.torch_internals import pytree

_MICROBATCHES_PER_STAGE = 4


def keep_stage(network: Network, mesh: DeviceMesh, device: torch.device) -> Callable[..., Any]:
    """Drop what the other stages hold, and return the model's new `forward`."""
    module, cuts, blocks = network.module, network.cuts, network.blocks
    index, count = mesh.get_local_rank(), mesh.size()
    kept = blocks[len(blocks) * index // count : len(blocks) * (index + 1) // count]
    is_sequential = isinstance(module.get_submodule(cuts.blocks), nn.Sequential)
    module.set_submodule(
        cuts.blocks, nn.Sequential(*kept) if is_sequential else nn.ModuleList(kept)
    )
    entry = tuple(f"{name}." for name in (*cuts.entry, *cuts.entry_weights))
    for name, own in list(module.named_parameters(remove_duplicate=False)):
        home = 0 if f"{name}.".startswith(entry) else count - 1
        if home != index and not name.startswith(f"{cuts.blocks}."):
            # The modules stay, for the code that looks at their sizes and types.
            empty = torch.empty(0, dtype=own.dtype, device=device)
            meta_init.replace(module, name, nn.Parameter(empty, False))
    return _Pipeline(_Stage(network, index == 0, index == count - 1), mesh, device)


class _Stop(Exception):
    def __init__(self, hidden: Tensor) -> None:
        self.hidden = hidden


class _Stage(nn.Module):
    """This process's stage. All have the whole batch, so a microbatch is only row numbers."""

    def __init__(self, network: Network, first: bool, last: bool) -> None:
        super().__init__()
        self._run, self._first = network.module.forward, first
        self._incoming: Tensor | None = None
        self._dtype = next(network.blocks[0].parameters()).dtype  # Activations travel in fp32.
        self.batch: Any = None
        self.size = 0
        self.outputs: list[Any] = []
        for name in () if first else network.cuts.entry:
            owner, _, attribute = name.rpartition(".")
            parent = network.module.get_submodule(owner)
            if isinstance(part := getattr(parent, attribute), nn.Module):
                parent, attribute = part, "forward"
            setattr(parent, attribute, lambda *_, **__: self._incoming)
        self._entrance = [network.blocks[0]]  # In a list, so as not to become a submodule.
        if not last:
            network.blocks[-1].register_forward_hook(_stop_after)

    def forward(self, incoming: Tensor, rows: Tensor) -> Tensor:
        self._incoming = None if self._first else incoming.to(self._dtype)
        try:
            self.outputs.append(self._on_rows(rows))
        except _Stop as stop:
            return stop.hidden.float().contiguous()
        finally:
            self._incoming = None
        return torch.zeros(len(rows), device=rows.device)  # The schedule needs some tensor.

    def activation_shape(self, device: torch.device) -> tuple[int, ...]:
        """Find the shape of one sample's tokens, by embedding one. Only for the first stage."""
        try:
            with self._entrance[0].register_forward_pre_hook(_stop_before):
                self._on_rows(torch.zeros(1, dtype=torch.long, device=device))
        except _Stop as stop:
            return tuple(stop.hidden.shape[1:])
        raise TrackevalError("The model did not call its first block, so it cannot be pipelined.")

    def _on_rows(self, rows: Tensor) -> Any:
        inputs, named = pytree.tree_map(
            lambda x: x[rows] if _has_rows(x, self.size) else x, self.batch
        )
        return self._run(*inputs, **named)


def _stop_before(_block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    raise _Stop(inputs[0])


def _stop_after(_block: nn.Module, _inputs: Any, output: Tensor) -> None:
    raise _Stop(output)


def _has_rows(value: Any, size: int) -> bool:
    return isinstance(value, Tensor) and value.shape[:1] == (size,)


class _Pipeline:
    def __init__(self, stage: _Stage, mesh: DeviceMesh, device: torch.device) -> None:
        self._stage, self._device, self._group = stage, device, mesh.get_group()
        self._index, self._count = mesh.get_local_rank(), mesh.size()
        self._shapes: Any = None
        self._schedule: Any = None

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        stage = self._stage
        tensors = [
            x for x in pytree.tree_leaves((inputs, named)) if isinstance(x, Tensor) and x.ndim
        ]
        stage.batch, stage.size = (inputs, named), max(map(len, tensors))
        each = math.ceil(stage.size / (_MICROBATCHES_PER_STAGE * self._count))
        parts = max(self._count, math.ceil(stage.size / each))
        # A schedule's buffers have one shape, and a smaller microbatch leaves stale rows in them.
        # So the last row is repeated to fill up, and other shapes get a schedule of their own.
        rows = torch.arange(parts * each, device=self._device).clamp(max=stage.size - 1)
        try:
            if (shapes := [x.shape for x in tensors]) != self._shapes:
                self._schedule, self._shapes = self._new_schedule(parts, each), shapes
            self._schedule.eval(*([rows] if self._index == 0 else []), rows=rows)
            return self._shared_output(each)
        finally:
            stage.batch, stage.outputs = None, []

    def _new_schedule(self, parts: int, each: int) -> ScheduleGPipe:
        """Make a schedule for these shapes. They are given, or torch would run a pass for them."""
        hidden = torch.empty(each, *self._activation_shape(), device="meta")
        numbers = torch.empty(each, dtype=torch.long, device="meta")
        stage = PipelineStage(
            self._stage,
            self._index,
            self._count,
            self._device,
            input_args=numbers if self._index == 0 else hidden,
            output_args=numbers.float() if self._index == self._count - 1 else hidden,
            group=self._group,
        )
        return ScheduleGPipe(stage, parts)

    def _activation_shape(self) -> tuple[int, ...]:
        """Have the first stage find the activations' shape, and share it or its error with all."""
        found: tuple[int, ...] | str | None = None
        if self._index == 0:
            try:
                found = self._stage.activation_shape(self._device)
            except Exception as error:
                found = brief(error)
        if isinstance(shape := self._broadcast(found, 0), str):
            raise TrackevalError(f"The model's first stage failed: {shape}. Check data.preprocess.")
        return tuple(shape)

    def _shared_output(self, each: int) -> Any:
        """Join the last stage's outputs for each sample, and give them to every stage."""
        last, outputs = self._count - 1, self._stage.outputs
        kind, joined = None, {}
        if self._index == last:
            kind = type(outputs[0]) if isinstance(outputs[0], Mapping) else None
            named = outputs if kind else [{"": output} for output in outputs]
            joined = {
                name: torch.cat([output[name] for output in named])[: self._stage.size]
                for name, value in named[0].items()
                if _has_rows(value, each)
            }
        kind, forms = self._broadcast(
            (kind, {n: (t.shape, t.dtype) for n, t in joined.items()}), last
        )
        for name, (shape, dtype) in forms.items():
            if self._index != last:
                joined[name] = torch.empty(shape, dtype=dtype, device=self._device)
            distributed.broadcast(joined[name], group=self._group, group_src=last)
        return kind(**joined) if kind else joined[""]

    def _broadcast(self, value: Any, source: int) -> Any:
        held = [value]
        distributed.broadcast_object_list(
            held, group=self._group, device=self._device, group_src=source
        )
        return held[0]
