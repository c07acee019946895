"""A Lightning checkpoint's state besides the weights, and the model's own hook that gets it."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..errors import blamed_on
from ..weights.state_dicts import StateDict
from ..weights.unpickle import StandIn, plain

_LARGE_STATE = ("state_dict", "optimizer_states", "current_model_state", "loops")


def trainer_state(tree: Any) -> dict[str, Any]:
    """Return what Lightning saved besides the weights and the optimizer, if it wrote the file."""
    if not isinstance(tree, Mapping) or "pytorch-lightning_version" not in tree:
        return {}
    return {name: value for name, value in tree.items() if name not in _LARGE_STATE}


def run_load_hook(
    state: Mapping[str, Any], model: nn.Module, weights: StateDict
) -> StateDict | None:
    """Call the model's own `on_load_checkpoint`, and return the weights as it leaves them."""
    hook = getattr(type(model), "on_load_checkpoint", None)
    if not state or hook is None or "lightning" in hook.__module__.split(".")[0]:
        return None
    content = as_data(state) | {"state_dict": dict(weights)}
    with blamed_on(f"{type(model).__name__}.on_load_checkpoint"):
        hook(model, content)
    return dict(content["state_dict"])


def as_data(value: Any) -> Any:
    """Convert stand-ins for namespaces, OmegaConf's containers and NumPy's numbers to data."""
    if isinstance(value, StandIn) and (
        value.entries or value.origin.startswith(("argparse.", "omegaconf.", "numpy."))
    ):
        value = plain(value)
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    return type(value)(map(as_data, value)) if type(value) in (list, tuple) else value
