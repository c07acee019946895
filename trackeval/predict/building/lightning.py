"""A Lightning checkpoint's state besides the weights, and the model's own hook that gets it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..errors import blamed_on
from ..weights.lazy_tensor import read
from ..weights.state_dicts import StateDict
from ..weights.unpickle import StandIn, plain

_LARGE_STATE = ("state_dict", "optimizer_states", "current_model_state", "loops")


def trainer_state(tree: Any) -> dict[str, Any]:
    """Return what Lightning saved besides the weights and the optimizer, if it wrote the file."""
    if not isinstance(tree, Mapping) or "pytorch-lightning_version" not in tree:
        return {}
    return {name: value for name, value in tree.items() if name not in _LARGE_STATE}


def has_load_hook(state: Mapping[str, Any], model: nn.Module) -> bool:
    """Tell whether Lightning would call an `on_load_checkpoint` that the user wrote."""
    hook = getattr(type(model), "on_load_checkpoint", None)
    return bool(state and hook and "lightning" not in hook.__module__.split(".")[0])


def run_load_hook(state: Mapping[str, Any], model: Any, weights: StateDict) -> StateDict:
    """Call the model's own `on_load_checkpoint`, and return the weights as it leaves them."""
    content = as_data(state) | {"state_dict": dict(weights)}
    with blamed_on(f"{type(model).__name__}.on_load_checkpoint"):
        model.on_load_checkpoint(content)
    return dict(content["state_dict"])


def as_data(value: Any) -> Any:
    """Convert stand-ins for namespaces, OmegaConf's containers and NumPy's numbers to data."""
    if isinstance(value, StandIn) and (
        value.entries or value.origin.startswith(("argparse.", "omegaconf.", "numpy."))
    ):
        value = plain(value)
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, Tensor):
        return read(value)
    return type(value)(map(as_data, value)) if type(value) in (list, tuple) else value
