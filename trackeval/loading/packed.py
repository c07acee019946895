"""The weights of a whole module that its state dict does not show as plain tensors.

Quantization packs them into objects, and TorchScript keeps some as attributes or as constants.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn


def packed_tensors(module: nn.Module) -> list[Tensor]:
    """Return them in a fixed order. An ordinary module has none."""
    state = module.state_dict()
    values = [
        value
        for name, value in state.items()
        if not isinstance(value, Tensor) and not name.endswith("_extra_state")
    ]
    if isinstance(module, torch.jit.ScriptModule):
        attributes = torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"]  # type: ignore[attr-defined]
        values += [value for name, value in attributes if name not in state]
        graph: Any = module.inlined_graph  # Its nodes are valid only while it is held.
        values += [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    return list(_tensors_in(values))


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
    elif isinstance(value, torch.ScriptObject) and not isinstance(value, torch._C.ScriptModule):
        yield from _tensors_in(value.__getstate__())
