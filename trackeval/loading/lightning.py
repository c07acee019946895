"""What Lightning's `load_from_checkpoint` does besides loading the weights."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from trackeval.errors import TrackevalError
from trackeval.loading.architectures import LOADS_SOMETHING
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.io.unpickle import StandIn, plain
from trackeval.loading.weights import StateDict
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on


def saved_arguments(
    checkpoint: Checkpoint, kind: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[ResolvedSetting]]:
    """Return the hyperparameters that a `LightningModule` takes and does not have by default."""
    if not hasattr(kind, "load_from_checkpoint") or not inspect.isclass(kind):
        return {}, []
    saved = _as_data(checkpoint.trainer_state.get("hyper_parameters")) or {}
    parameters = inspect.signature(kind).parameters
    if (whole := checkpoint.trainer_state.get("hparams_name")) in parameters.keys() - {"kwargs"}:
        saved = saved if whole in saved else {whole: saved}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    followed, left = {}, []
    for name, value in saved.items():
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        if name in given or not (takes_any or name in parameters) or _is_same(value, default):
            continue
        if _has_objects(value):
            if _names(value, default):
                continue
            raise TrackevalError(
                f"{checkpoint.path}: its hyperparameter {name} is an object, and no class that a "
                f"checkpoint names is ever built. Set load.args.{name}, or name a function that "
                "builds the model in load.architecture."
            )
        if LOADS_SOMETHING.search(name) or (isinstance(value, str) and "/" in value):
            left.append(name)
        else:
            followed[name] = value
    settings = []
    if followed:
        settings.append(ResolvedSetting("hyperparameters", ", ".join(followed), "the checkpoint"))
    if left:
        why = "a checkpoint's paths and addresses are not followed; set them in load.args"
        settings.append(ResolvedSetting("left at their defaults", ", ".join(left), why, True))
    return followed, settings


def run_load_hook(checkpoint: Checkpoint, model: nn.Module, weights: StateDict) -> StateDict | None:
    """Call the model's own `on_load_checkpoint`, and return the weights as it leaves them."""
    hook = getattr(type(model), "on_load_checkpoint", None)
    if not checkpoint.trainer_state or hook is None or "lightning" in hook.__module__.split(".")[0]:
        return None
    content = _as_data(checkpoint.trainer_state) | {"state_dict": dict(weights)}
    with blamed_on(f"{type(model).__name__}.on_load_checkpoint"):
        hook(model, content)
    return dict(content["state_dict"])


def _as_data(value: Any) -> Any:
    """Namespaces, OmegaConf's containers and NumPy's numbers become plain ones."""
    if isinstance(value, StandIn) and (
        value.entries or value.origin.startswith(("argparse.", "omegaconf.", "numpy."))
    ):
        value = plain(value)
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return type(value)(map(_as_data, value)) if type(value) in (list, tuple) else value


def _has_objects(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return any(map(_has_objects, items))
    return not isinstance(value, int | float | str | None)


def _is_same(value: Any, default: Any) -> bool:
    return not _has_objects(value) and type(value) is type(default) and value == default


def _names(value: Any, default: Any) -> bool:
    """Whether a class or a function in the file is the default one."""
    name = f"{getattr(default, '__module__', '')}.{getattr(default, '__qualname__', '')}"
    return inspect.isclass(value) and getattr(value, "origin", None) == name
