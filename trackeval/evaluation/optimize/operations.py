"""What a model computes, apart from its weights' values: each call into torch, in order.

Two checkpoints with the same operations have the same export, whatever their code is called.
"""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from trackeval.evaluation.optimize.calls import Call


def operations_of(model: nn.Module, call: Call) -> tuple[Any, list[Any]]:
    """Run the model, and return its output and its operations."""
    inputs = {f"input {number}": tensor for number, tensor in enumerate(call.tensors)}
    with _Recorder(inputs | weights_of(model)) as recorder:
        output = call.on(model)
    return output, [*recorder.operations, recorder.described(output)]


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Whole numbers are left out, since they may decide the graph's shapes."""
    state = model.state_dict(keep_vars=True).items()
    return {name: t for name, t in state if isinstance(t, Tensor) and t.is_floating_point()}


class _Recorder(TorchFunctionMode):
    def __init__(self, named: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names: Any = WeakTensorKeyDictionary()
        self._names.update({tensor: name for name, tensor in named.items()})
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

    def described(self, value: Any) -> str:
        return repr(pytree.tree_map_only(Tensor, self._name, value))

    def _name(self, tensor: Tensor) -> str:
        """Any other tensor becomes a constant of the graph, so its values count."""
        if tensor in self._names:
            return str(self._names[tensor])
        values = tensor.detach().contiguous().view(-1).view(torch.uint8).numpy()
        return f"{list(tensor.shape)} {tensor.dtype} {hashlib.sha256(values.data).hexdigest()}"
