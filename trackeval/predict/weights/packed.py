"""The parts of a model's state that are not plain tensors.

Quantization packs weights into tuples and objects, a module may keep extra state of any kind, and
TorchScript keeps some weights as attributes or as constants.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import TrackevalError
from ..torch_internals import MarkedTensor, pytree, script_attributes
from .lazy_tensor import read
from .unpickle import StandIn

_EXTRA_STATE = "_extra_state"


class Packed(MarkedTensor):
    """An empty tensor that carries such an entry, so that a state dict holds only tensors."""

    value: Any


def state_entries(tree: Mapping[Any, Any]) -> dict[str, Tensor]:
    """The tensors of a state dict, and its packed weights and extra state as `Packed`."""
    entries: dict[str, Tensor] = {}
    for name, value in tree.items():
        if isinstance(name, str) and isinstance(value, Tensor):
            entries[name] = value
        elif isinstance(name, str) and is_packed_name(name) and value is not None:
            entries[name] = entry = torch.empty(0).as_subclass(Packed)
            entry.value = value
    return entries


def is_packed_name(name: str) -> bool:
    return "_packed_params" in name or name.endswith(_EXTRA_STATE)


def unpacked(name: str, tensor: Tensor) -> Any:
    """Read an entry as `load_state_dict` takes it, and refuse one that holds an object."""
    if isinstance(tensor, Packed) and any(isinstance(x, StandIn) for x in _leaves(tensor.value)):
        raise TrackevalError(
            f"The weights' {name} holds an object, and no class that a checkpoint names is ever "
            "built. Save it as tensors, numbers and texts."
        )
    entry = tensor.value if isinstance(tensor, Packed) else tensor
    return pytree.tree_map_only(Tensor, read, entry)


def packed_tensors(weights: nn.Module | Mapping[str, Tensor]) -> list[Tensor]:
    """List the tensors inside packed entries, in a fixed order, for the weights' digest."""
    if isinstance(weights, nn.Module):
        state = weights.state_dict()
        others = {name: value for name, value in state.items() if not isinstance(value, Tensor)}
    else:
        others = {name: each.value for name, each in weights.items() if isinstance(each, Packed)}
    values = [_extra(each) if n.endswith(_EXTRA_STATE) else each for n, each in others.items()]
    if isinstance(weights, torch.jit.ScriptModule):
        values += [value for name, value in script_attributes(weights) if name not in state]
        graph: Any = weights.inlined_graph  # Its nodes are valid only while it is held.
        values += [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    return [each for each in _leaves(values) if isinstance(each, Tensor)]


def _extra(state: Any) -> list[Tensor]:
    """Turn a module's extra state into tensors, with its numbers and texts as one more."""
    tensors = [read(each) for each in _leaves(state) if isinstance(each, Tensor)]
    if plain := [each for each in _leaves(state) if isinstance(each, int | float | str)]:
        tensors.append(torch.tensor(list(json.dumps(plain).encode()), dtype=torch.uint8))
    return tensors


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif isinstance(value, torch.ScriptObject) and not isinstance(value, torch.ScriptModule):
        yield from _leaves(value.__getstate__())
    else:
        yield value
