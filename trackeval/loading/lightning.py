"""The arguments that Lightning's `load_from_checkpoint` would give a model."""

import inspect
from collections.abc import Mapping
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.predict.building.architectures import LOADS_SOMETHING
from trackeval.predict.building.lightning import as_data
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.snapshot import plain_name


def saved_arguments(
    checkpoint: Checkpoint, kind: Any, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[ResolvedSetting]]:
    """Return the hyperparameters that a `LightningModule` takes and does not have by default."""
    if not hasattr(kind, "load_from_checkpoint") or not inspect.isclass(kind):
        return {}, []
    saved = as_data(checkpoint.trainer_state.get("hyper_parameters")) or {}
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


def _has_objects(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return any(map(_has_objects, items))
    return not isinstance(value, int | float | str | None)


def _is_same(value: Any, default: Any) -> bool:
    return not _has_objects(value) and type(value) is type(default) and value == default


def _names(value: Any, default: Any) -> bool:
    """Whether a class or a function in the file is the default one."""
    module = plain_name(getattr(default, "__module__", None) or "")
    name = f"{module}.{getattr(default, '__qualname__', '')}"
    return inspect.isclass(value) and getattr(value, "origin", None) == name
