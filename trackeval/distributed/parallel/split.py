"""Leaving a model with only this process's shard of its weights, and reading that shard."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from trackeval.distributed.consistency import assert_same_files
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.parallel.families import Network, networks_of
from trackeval.distributed.parallel.layouts import check_layout
from trackeval.distributed.parallel.pipeline import keep_stage
from trackeval.distributed.parallel.plans import PlannedNetwork, follow_plan
from trackeval.distributed.parallel.tensor import keep_slices
from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.building import meta_init
from trackeval.predict.runtime import is_out_of_memory
from trackeval.predict.weights.lazy_tensor import read


def split_model(model: LoadedModel, device: torch.device, group: ProcessGroup) -> None:
    """Split the model among the group. The digest is rank 0's, which read all the weights."""
    assert_same_files(group, "weights", lambda: model.checkpoint.files)
    model.digest = group.broadcast(lambda: model.digest)
    model.bytes_held = group.gather(lambda: split(model, group.mesh, device), list)


def split(loaded: LoadedModel, mesh: DeviceMesh, device: torch.device) -> int:
    """Keep this process's shard, on `device`, and return its size in bytes.

    `mesh` has the dimensions `dp`, `pp` and `tp`. Afterwards, all processes of a replica must call
    the model together with the same inputs, and each of them gets the whole output.
    """
    module, tensor, pipeline = loaded.module, mesh["tp"].size(), mesh["pp"].size()
    check_layout(module, mesh.size(), tensor, pipeline)
    for network in networks_of(module):
        _split(network, mesh, device)
    # What is outside the networks, such as a projection after the pooling, is small and copied.
    _fill(module, device)
    module.to(device)
    held = (p.to_local() if isinstance(p, DTensor) else p for p in module.parameters())
    return sum(each.nbytes for each in held)


def _split(network: Network | PlannedNetwork, mesh: DeviceMesh, device: torch.device) -> None:
    module = network.module
    forward = module.forward
    if isinstance(network, PlannedNetwork):
        follow_plan(network, mesh["tp"], device)
    else:
        if mesh["pp"].size() > 1:
            forward = keep_stage(network, mesh["pp"], device)
        if mesh["tp"].size() > 1:
            keep_slices(network, mesh["tp"], device)

    @functools.wraps(module.forward)
    def together(*inputs: Any, **named: Any) -> Any:
        try:
            return forward(*inputs, **named)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            # One process that tried again with half the batch would be out of step with the rest.
            raise TrackevalError(
                "A batch did not fit the memory of one process of the split model. Lower "
                "evaluate.batch_size."
            ) from None

    module.forward = together


def _fill(module: nn.Module, device: torch.device) -> None:
    filled: dict[int, nn.Parameter] = {}
    for name, parameter in list(module.named_parameters(remove_duplicate=False)):
        if parameter.is_meta:
            if id(parameter) not in filled:
                values: Tensor = read(meta_init.values_of(parameter, name))
                filled[id(parameter)] = nn.Parameter(values.to(device, parameter.dtype), False)
            meta_init.replace(module, name, filled[id(parameter)])
    for name, buffer in module.named_buffers():
        meta_init.values_of(buffer, name)  # Refuses one that was computed from meta parameters.
