"""The private parts of torch that have no public counterpart.

Nothing else uses them, and `tests/test_private_apis.py` fails if one changes.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

__all__ = ["TorchDispatchMode", "pytree"]


class MarkedTensor(Tensor):
    """A base for tensors with attributes. What is computed from one is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


def has_forward_hooks(module: nn.Module) -> bool:
    """Whether this module itself has a hook before or after its forward pass."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """Compute `linear` with oneDNN, from ordinary tensors. torch's own compiler calls this too."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def buffer_slots(module: nn.Module) -> dict[str, Tensor | None]:
    """Return the module's own table of buffers, which also has those that are None."""
    return module._buffers


def before_compiling(module: nn.Module) -> nn.Module | None:
    """Return the module that `torch.compile` wrapped to make this one, if it did."""
    return dict(module.named_children()).get("_orig_mod")


def script_attributes(module: Any) -> list[tuple[str, Any]]:
    """Return every attribute of a TorchScript module and of its parts, by its dotted name."""
    return list(torch._C._jit_debug_module_iterators(module._c)["named_attributes_r"])  # type: ignore[attr-defined]
