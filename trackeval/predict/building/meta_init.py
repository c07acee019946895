"""Building a model whose parameters hold no values, and filling them from stored tensors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import TrackevalError
from ..weights.lazy_tensor import read

_STORED = "_trackeval_stored"


@contextmanager
def without_values() -> Iterator[None]:
    """Put new parameters on the meta device. Buffers, which a file may lack, are still computed."""
    replaced = WeakIdKeyDictionary()

    def emptied(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        real = type(parameter) is nn.Parameter and not parameter.is_meta
        return replaced.setdefault(parameter, _like(parameter)) if real else None  # type: ignore[no-untyped-call]

    register: Any = nn.modules.module.register_module_parameter_registration_hook
    with register(emptied), warnings.catch_warnings(action="ignore"):
        yield
    if replaced:  # It would never get the weights.
        raise TrackevalError("The model keeps a parameter outside its modules, such as in a list.")


def adopt(
    module: nn.Module, weights: dict[str, Tensor], half: torch.dtype | None, device: torch.device
) -> dict[str, Tensor] | None:
    """Read the weights, one at a time, into the place of a model's empty parameters on `device`.

    Each parameter stays the same object, so ties hold. Returns the values that they got, or None
    if the model has another empty tensor, or a view of a parameter.
    """
    state = module.state_dict(keep_vars=True).items()
    empty = {n: p for n, p in state if isinstance(p, nn.Parameter) and p.is_meta and n in weights}
    attributes = (each for part in module.modules() for each in vars(part).values())
    held = (*module.parameters(), *module.buffers(), *attributes)
    if {each for each in held if isinstance(each, Tensor) and each.is_meta} - {*empty.values()}:
        return None
    for name, own in empty.items():
        if own.is_meta:
            dtype = half if weights[name].dtype == half else own.dtype
            values = nn.Parameter(read(weights[name]).to(device, dtype), False)
            try:
                torch.utils.swap_tensors(own, values)  # type: ignore[no-untyped-call]
            except RuntimeError:
                return None
    module.to(device)
    return {name: own.detach() for name, own in empty.items()}


class ZeroInit(TorchFunctionMode):
    """Start parameters at zero. Drawing random ones takes seconds, and all are then overwritten."""

    _DRAWS = ("uniform_", "normal_", "kaiming_uniform_", "kaiming_normal_")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and getattr(func, "__name__", "") in self._DRAWS:
            target.data.zero_()
            return target
        return func(*args, **kwargs)


def link(module: nn.Module, weights: dict[str, Tensor], half: torch.dtype | None = None) -> None:
    """Leave the parameters that `weights` names empty, and read the buffers that it names.

    Those that are stored in the type `half` keep it.
    """
    current = module.state_dict(keep_vars=True)
    linked: dict[int, nn.Parameter] = {}
    for name, stored in weights.items():
        if isinstance(own := current.get(name), nn.Parameter):
            linked[id(own)] = _like(stored if stored.dtype == half else own)
            setattr(linked[id(own)], _STORED, stored)
        elif isinstance(own, Tensor):
            replace(module, name, read(stored).to(half if stored.dtype == half else own.dtype))
    for name, own in list(module.named_parameters(remove_duplicate=False)):
        if id(own) in linked:  # Tied parameters stay tied.
            replace(module, name, linked[id(own)])


def values_of(tensor: Tensor, name: str) -> Tensor:
    """Return the tensor, perhaps lazy, that has a parameter's or a buffer's values."""
    stored: Tensor | None = getattr(tensor, _STORED, None) if tensor.is_meta else tensor.detach()
    if stored is None:
        raise TrackevalError(
            f"The model's {name} is computed from its weights as it is built or loaded, so they "
            "cannot be read in parts. Leave evaluate.parallel.tensor and pipeline at 1."
        )
    return stored


def replace(module: nn.Module, name: str, value: Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(module.get_submodule(owner), attribute, value)


def _like(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), False)
