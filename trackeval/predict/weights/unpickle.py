"""Unpickling that runs no code from the file.

Tensors and plain containers are rebuilt. Every other class or function that a pickle names
becomes an inert stand-in, which keeps the data it was given and does nothing with it.
"""

import collections
import io
import pickle
from collections.abc import Callable
from types import ModuleType
from typing import IO, Any

import torch


class StandIn:
    """Takes the place of any object: it can be called, built and filled, and only remembers."""

    origin = ""
    dump_patches = False  # torch's old format reads this from the class of a pickled module.
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    elements: list[Any]

    def __new__(cls, *arguments: Any, **_: Any) -> "StandIn":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.elements = arguments, None, {}, []
        return self

    def __call__(self, *arguments: Any, **_: Any) -> "StandIn":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, element: Any) -> None:
        self.elements.append(element)

    add = append

    def extend(self, elements: Any) -> None:
        self.elements.extend(elements)


def plain(value: Any) -> Any:
    """Return the dict, list or scalar that a stand-in holds (a Namespace, OmegaConf, NumPy)."""
    if not isinstance(value, StandIn):
        return value
    if value.origin.startswith("numpy."):
        return _numpy_value(value)
    state = value.state
    if isinstance(state, dict) and value.origin.startswith("omegaconf."):
        return state.get("_content", state.get("_val"))
    return value.entries or value.elements or state


def is_module(value: Any) -> bool:
    """Tell whether a value is, or stands in for, a whole `torch.nn.Module`."""
    if isinstance(value, StandIn):
        return isinstance(value.state, dict) and "_parameters" in value.state
    return isinstance(value, torch.nn.Module)


def load_inert(file: IO[bytes]) -> Any:
    module = pickle_module(InertUnpickler)
    return torch.load(file, map_location="cpu", weights_only=False, pickle_module=module)


def pickle_module(unpickler: type[pickle.Unpickler]) -> ModuleType:
    """Wrap an unpickler as the `pickle_module` that `torch.load` takes."""
    module = ModuleType("trackeval_pickle")
    vars(module).update(
        Unpickler=unpickler, load=lambda file, **options: unpickler(file, **options).load()
    )
    return module


def _numpy_value(value: StandIn) -> Any:
    """Decode a scalar or a flat array, such as an epoch number or a list of class names."""
    import numpy as np

    try:
        if value.origin.endswith(".scalar"):
            kind, content = value.arguments
        else:
            _, _, kind, _, content = value.state
        if isinstance(content, list):
            return content
        decoded = np.frombuffer(content, np.dtype(str(kind.arguments[0]))).tolist()
        return decoded[0] if value.origin.endswith(".scalar") else decoded
    except (AttributeError, IndexError, TypeError, ValueError):
        return None


def _first(data: Any, *_: Any) -> Any:
    return data


def _tensor_subclass(rebuild: Callable[..., Any], _kind: Any, arguments: Any, _state: Any) -> Any:
    return rebuild(*arguments)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": torch._utils._rebuild_tensor_v3,
    "torch._utils._rebuild_qtensor": torch._utils._rebuild_qtensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._tensor._rebuild_from_type_v2": _tensor_subclass,
    "torch.storage._load_from_bytes": lambda content: load_inert(io.BytesIO(content)),
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),  # Bytes, in protocol 2.
}


class InertUnpickler(pickle.Unpickler):
    """Rebuilds tensors and plain containers, and makes a stand-in of everything else."""

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{module}.{name}"
        if origin == "collections.OrderedDict":
            return collections.OrderedDict
        if origin == "torch.storage.UntypedStorage":
            return torch.UntypedStorage
        if module == "torch" and isinstance(
            constant := vars(torch).get(name), torch.dtype | torch.qscheme
        ):
            return constant
        if function := _FUNCTIONS.get(origin):
            # A new wrapper each time, because a pickle can set attributes on what it is given.
            return lambda *arguments: function(*arguments)
        return type("StandIn", (StandIn,), {"origin": origin})
