"""Tensor parallelism: each process has some of every block's heads, and part of its MLP."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    RowwiseParallel,
    parallelize_module,
)

from trackeval.distributed.parallel.families import Network
from trackeval.predict.building import meta_init
from trackeval.predict.weights.lazy_tensor import read, whole


def keep_slices(network: Network, mesh: DeviceMesh, device: torch.device) -> None:
    """Read this process's slice of each layer that is cut, onto the device."""
    cuts = network.cuts
    for block in network.blocks:
        for name in cuts.columns:
            parts = 3 if name == cuts.by_part else 1
            _shard(block, name, ColwiseParallel(), mesh, device, parts)
        for name in cuts.rows:
            _shard(block, name, RowwiseParallel(), mesh, device)
        if cuts.by_part:  # Such an attention reshapes by its own counts.
            attention = block.get_submodule(cuts.by_part.rpartition(".")[0])
            attention.num_heads //= mesh.size()
            attention.attn_dim //= mesh.size()
    # Later stages have emptied the table.
    if cuts.words and network.module.get_parameter(f"{cuts.words}.weight").numel():
        gathered = ColwiseParallel(output_layouts=Replicate())
        _shard(network.module, cuts.words, gathered, mesh, device)


def _shard(
    parent: nn.Module,
    name: str,
    style: ParallelStyle,
    mesh: DeviceMesh,
    device: torch.device,
    parts: int = 1,
) -> None:
    """Let torch lay the layer out with no values, then read only the local ones."""
    layer = parent.get_submodule(name)
    stored = {key: meta_init.values_of(p, f"{name}.{key}") for key, p in layer.named_parameters()}
    types = {key: parameter.dtype for key, parameter in layer.named_parameters()}
    for key, tensor in stored.items():
        setattr(layer, key, nn.Parameter(torch.empty(tensor.shape, device="meta"), False))
    parallelize_module(layer, mesh, style, src_data_rank=None)
    for key, tensor in stored.items():
        (placement,) = getattr(layer, key).placements
        local = _local(tensor, placement, mesh, parts).to(device, types[key])
        setattr(layer, key, nn.Parameter(DTensor.from_local(local, mesh, [placement]), False))


def _local(stored: Tensor, placement: Any, mesh: DeviceMesh, parts: int) -> Tensor:
    """Take this process's slice of each of the tensor's equal `parts`."""
    if not isinstance(placement, Shard):
        return read(stored)
    axis, box, slices = placement.dim, list(whole(stored)), []
    size = stored.shape[axis] // (parts * mesh.size())
    for part in range(parts):
        start = (part * mesh.size() + mesh.get_local_rank()) * size
        box[axis] = slice(start, start + size)
        slices.append(read(stored, tuple(box)))
    return torch.cat(slices, axis)  # Always a copy: a view would keep the whole tensor alive.
