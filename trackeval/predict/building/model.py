"""From weights and a recipe to a module in eval mode. Evaluation and serving both come here."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..documents import ResolvedSetting
from ..errors import TrackevalError, UsageError, blamed_on
from ..recipe import Recipe
from ..runtime import CPU, HALF
from ..weights.lazy_tensor import read, read_all
from ..weights.onnx import OnnxModel
from ..weights.packed import Packed, unpacked
from ..weights.state_dicts import StateDict, Weights, fit_names, is_quantized, mismatch, untied
from . import architectures, encoders, huggingface, meta_init
from .half import narrow, stored_precision
from .lightning import has_load_hook, run_load_hook
from .megatron.building import as_dual_encoder
from .megatron.models import Biencoder

_QUANTIZED = re.compile(r"torch\.ao\.nn\.(intrinsic\.)?quantized\.(?!reference)")


@dataclass
class SavedModel:
    """What has been read of a checkpoint to build its model."""

    path: Path
    """The checkpoint's file or folder, where a configuration is looked for."""
    weights: Weights
    trainer_state: Mapping[str, Any] = field(default_factory=dict)
    """What Lightning saved besides the weights."""
    own_architecture: Any = None
    """The user's class or function, if the recipe names one."""


@dataclass
class BuiltModel:
    """A module with its weights, and what building it showed."""

    module: nn.Module
    preprocess: dict[str, Any] = field(default_factory=dict)
    """The architecture's usual image preprocessing."""
    settings: list[ResolvedSetting] = field(default_factory=list)
    used_trainer_state: bool = False
    is_narrow: bool = False
    """Whether its weights are in half precision."""
    autocasts: bool = True


class MismatchError(TrackevalError):
    """The weights do not fit the architecture."""

    outputs: int | None = None
    """The number of classes that the weights have, if that is the only difference."""


def build_model(
    saved: SavedModel,
    recipe: Recipe,
    auto_class: str | None,
    *,
    lazy: bool = False,
    precision: str = "fp32",
    device: torch.device = CPU,
) -> BuiltModel:
    """Build the recipe's architecture with its arguments, and give it exactly these weights.

    `auto_class` names the task's `AutoModel…` class of transformers. A `lazy` model's parameters
    stay on the meta device, for the processes of a split model to fill. Weights that are stored in
    `precision` keep their type, and others become fp32. Those that are still on disk go to `device`
    one at a time, where the model allows that; the caller moves the rest.
    """
    path, weights = saved.path, saved.weights
    half = HALF.get(precision) if stored_precision(weights) == precision else None
    if isinstance(weights, nn.Module):
        built = BuiltModel(weights if half else weights.float())
    elif not str(recipe.architecture).startswith("transformers:"):
        built = _build_and_fill(saved, weights, recipe, lazy, half, device)
    else:
        placement = huggingface.Placement(half or torch.float32, device, lazy)
        built = BuiltModel(
            encoders.build(path, weights, recipe.args, placement)
            if auto_class == "AutoModel"
            else huggingface.build_transformer(path, weights, auto_class, recipe.args, placement)
        )
        # transformers keeps in fp32 the layers that overflow, as T5's do. Autocast would undo that.
        built.autocasts = not half or all(p.dtype == half for p in built.module.parameters())
    if isinstance(built.module, Biencoder):
        if auto_class not in ("AutoModel", None):
            raise UsageError(f"{path}: is a biencoder. Set `task` to retrieval.")
        built.module, setting = as_dual_encoder(built.module, path)
        built.settings.append(setting)
    built.module.eval()
    built.is_narrow = half is not None
    return built


def runs_only_on_cpu(module: nn.Module) -> bool:
    """Tell whether this is an ONNX model, or has layers that torch has quantized."""
    kinds = (type(each).__module__ for each in module.modules())
    return isinstance(module, OnnxModel) or any(_QUANTIZED.match(kind) for kind in kinds)


def _build_and_fill(
    saved: SavedModel,
    weights: StateDict,
    recipe: Recipe,
    lazy: bool,
    half: torch.dtype | None,
    device: torch.device,
) -> BuiltModel:
    architecture = str(recipe.architecture)
    # Our own networks have nothing but parameters, so they take the weights without a copy.
    is_ours = architecture.startswith("megatron:")
    may_adopt = (half or device.type != "cpu") and not (lazy or is_ours)
    adopted = _with_weights_adopted(saved, weights, recipe, half, device) if may_adopt else None
    built, placed = adopted or (BuiltModel(*_untrained(saved, recipe, lazy or is_ours)), {})
    module = built.module
    if not (adopted or lazy or is_ours):
        weights = read_all(weights)
    if has_load_hook(saved.trainer_state, module):
        weights = run_load_hook(saved.trainer_state, module, weights)
        built.used_trainer_state = True
    fitted, prefixes = fit_names(weights, module)
    if names := untied(fitted, module):
        raise TrackevalError(
            f"{saved.path}: has different values for {names[0]} and {names[1]}, which are tied in "
            f"{architecture}, so one would overwrite the other. Build the model as it was trained."
        )
    problem = mismatch(fitted, module)
    is_filled = bool(problem) and not (lazy or is_ours) and _loads_former_names(module, fitted)
    if problem and not is_filled:
        error = MismatchError(
            f"{saved.path}: the weights do not fit {architecture} ({problem}). "
            f"Check load.architecture, load.args and load.weights.{_advice(architecture, fitted)}"
        )
        error.outputs = _other_output_count(fitted, module)
        raise error
    if prefixes:
        removed = ResolvedSetting("prefix removed", " ".join(prefixes), "matching the keys")
        built.settings.append(removed)
    with blamed_on(f"Loading {saved.path} into {architecture}"):
        if is_filled:
            pass
        elif lazy:
            meta_init.link(module.float(), fitted, half)
        elif is_ours:
            types = {name: half if t.dtype == half else torch.float32 for name, t in fitted.items()}
            kept = {name: read(t).to(device, types[name]) for name, t in fitted.items()}
            module.load_state_dict(kept, assign=True)
        else:
            _load(module if adopted else module.float(), fitted | placed)
        if half and not lazy:
            narrow(module, fitted, half)
    return built


def _load(module: nn.Module, weights: StateDict) -> None:
    """Load weights that `mismatch` has checked. Unlike torch's strict check, it knows of ties."""
    state = module.state_dict()  # It has the versions that MNASNet and quantized layers ask for.
    if not (is_quantized(weights) or any(isinstance(each, Packed) for each in weights.values())):
        state.clear()
    state.update({name: unpacked(name, tensor) for name, tensor in weights.items()})
    module.load_state_dict(state, strict=False)


def _with_weights_adopted(
    saved: SavedModel,
    weights: StateDict,
    recipe: Recipe,
    half: torch.dtype | None,
    device: torch.device,
) -> tuple[BuiltModel, StateDict] | None:
    """Build the model with no parameters of its own in host memory, and give it the weights.

    Returns it with those that are now in place. It is then loaded as any other, which copies each
    parameter onto itself and runs its hooks.
    """
    if is_quantized(weights):
        return None
    built = BuiltModel(*_untrained(saved, recipe, lazy=True))
    module = built.module if half else built.module.float()
    fitted, _ = fit_names(weights, module)
    if has_load_hook(saved.trainer_state, module):
        return None
    if mismatch(fitted, module):  # Another number of classes is reported without any values.
        return (built, {}) if _other_output_count(fitted, module) else None
    with blamed_on(f"Loading {saved.path} into {recipe.architecture}"):
        placed = meta_init.adopt(module, fitted, half, device)
    return None if placed is None else (built, placed)


def _loads_former_names(module: nn.Module, weights: StateDict) -> bool:
    """Try torch's strict load, in which layers such as `weight_norm` rename their older keys."""
    if weights.keys() <= module.state_dict().keys():
        return False
    try:
        nn.Module.load_state_dict(module.float(), weights)
    except (RuntimeError, KeyError):
        return False
    return True


def _untrained(saved: SavedModel, recipe: Recipe, lazy: bool) -> architectures.Built:
    size, own = recipe.preprocess.get("size"), saved.own_architecture
    if lazy:
        # Code that looks at its parameters' values, or moves them, fails here and is run again.
        with suppress(TrackevalError), meta_init.without_values():
            return architectures.build(str(recipe.architecture), recipe.args, size, own)
    return architectures.build(str(recipe.architecture), recipe.args, size, own)


def _advice(architecture: str, weights: StateDict) -> str:
    if is_quantized(weights):
        return " They are quantized, so your net.py:build must return the model quantized alike."
    if architectures.is_library(architecture):
        return " If you changed the model, such as its head, build it as trained in a net.py:build."
    return ""


def _other_output_count(weights: StateDict, model: nn.Module) -> int | None:
    """Return n if the weights differ from the model only in having a head of n classes."""
    expected: dict[str, Any] = model.state_dict()
    changes = {
        (tensor.shape[:1], expected[name].shape[:1], tensor.shape[1:] == expected[name].shape[1:])
        for name, tensor in weights.items()
        if name in expected and tensor.shape != expected[name].shape
    }
    if len(changes) != 1:
        return None
    outputs, _, rest_agrees = changes.pop()
    return int(outputs[0]) if outputs and rest_agrees else None
