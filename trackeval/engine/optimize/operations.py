"""What a model computes, apart from its weights' values: each call into torch, in order.

Two checkpoints with the same operations have the same export, whatever their code is called.
"""

from collections.abc import Callable, Mapping
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakTensorKeyDictionary

from trackeval.engine.optimize.calls import Call
from trackeval.predict.digests import content_hash
from trackeval.predict.torch_internals import pytree

_EXACTLY_WRITTEN = (
    *(int, float, str, slice, np.integer, np.floating, NoneType, EllipsisType),
    *(torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def operations_of(model: nn.Module, call: Call) -> tuple[Any, list[Any] | None]:
    """Run the model, and return its output and its operations; None if some cannot be seen."""
    inputs = {f"input {number}": tensor for number, tensor in enumerate(call.tensors)}
    with _Recorder(inputs | weights_of(model), _constants_of(model)) as recorder:
        output = call.on(model)
    operations = [*recorder.operations, recorder.described(output)]
    return output, operations if recorder.is_whole else None


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Return the floating-point weights. Whole numbers may decide the graph's shapes."""
    state = model.state_dict(keep_vars=True).items()
    return {name: t for name, t in state if isinstance(t, Tensor) and t.is_floating_point()}


def _constants_of(model: nn.Module) -> set[int]:
    """The ids of the tensors that the model holds."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    return {id(each) for each in (*attributes, *model.buffers()) if isinstance(each, Tensor)}


class _Recorder(TorchFunctionMode):
    def __init__(self, named: Mapping[str, Tensor], constants: set[int]) -> None:
        super().__init__()
        self._names: Any = WeakTensorKeyDictionary({t: name for name, t in named.items()})
        self._constants, self.is_whole = constants, True
        self.operations: list[Any] = [
            [name, self._names[t], list(t.shape), str(t.dtype)] for name, t in named.items()
        ]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = resolve_name(func) or f"{func.__module__}.{func.__name__}"
        self.operations.append([name, self.described((args, kwargs))])
        result = func(*args, **kwargs or {})
        for place, each in enumerate(pytree.tree_leaves(result)):
            if isinstance(each, Tensor):
                self._names[each] = f"result {len(self.operations)}.{place}"
        return result

    def described(self, value: Any) -> list[str]:
        leaves, structure = pytree.tree_flatten(value)
        return [str(structure), *map(self._name, leaves)]

    def _name(self, value: Any) -> str:
        if isinstance(value, Tensor) and value in self._names:
            return str(self._names[value])
        if id(value) in self._constants:  # Its values become part of the graph.
            return f"{value.shape} {value.dtype} {content_hash(value.detach().numpy().tobytes())}"
        if isinstance(value, _EXACTLY_WRITTEN):
            return repr(value)
        self.is_whole = False  # Such as an array, or what a TorchScript function has returned.
        return ""
