"""Building a transformers model from its configuration and exactly the given weights."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import TrackevalError, UsageError, blamed_on
from ..quiet import quiet_transformers
from ..text_files import read_json
from ..weights.lazy_tensor import read
from ..weights.state_dicts import StateDict, describe_mismatch, under
from . import adapters, meta_init
from .names import ADAPTER_GROUP

_UNUSED_BY_ENCODERS = r"pooler\.|^(cls|lm_head|vocab_\w+|discriminator_predictions)\."


def build_transformer(
    folder: Path, weights: StateDict, head: str | None, args: dict[str, Any], lazy: bool
) -> nn.Module:
    """Build the model with the `AutoModel…` class named `head`, from exactly these weights."""
    adapter = under(weights, ADAPTER_GROUP)
    if adapter and lazy:
        raise UsageError(f"{folder}: a model with an adapter cannot be split. Merge it first.")
    weights = {name: t for name, t in weights.items() if not name.startswith(ADAPTER_GROUP)}
    given = {name: _placeholder(t) for name, t in weights.items()} if lazy else weights
    with quiet_transformers() as transformers, blamed_on(f"Building the model in {folder}"):
        config = _config(folder, args)
        if (outputs := adapters.output_count(adapter)) and outputs != config.num_labels:
            config.num_labels = outputs
        kind = _model_class(transformers, config, head)
        if kind is None:
            raise TrackevalError(
                f"{folder}: transformers has no {head or 'class'} for this {config.model_type!r} "
                "model. Check `task` and load.checkpoint."
            )
        # Not `load_state_dict`: transformers renames the keys of older files while it loads.
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(given),
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are reported below, in our words.
        )
    # A bare encoder leaves the checkpoint's pre-training head, and its own pooler, unused.
    is_bare = head == "AutoModel"
    unused = re.compile(_UNUSED_BY_ENCODERS if is_bare else "num_batches_tracked")
    spare = re.compile(_UNUSED_BY_ENCODERS if is_bare or adapter else r"pooler\.|num_batches_tr")
    replaced = adapters.replaced_weights(adapter)
    problem = describe_mismatch(
        sorted(name for name in {*report["missing_keys"]} - replaced if not unused.search(name)),
        sorted(name for name in report["unexpected_keys"] if not spare.search(name)),
        sorted({str(entry[0]) for entry in report["mismatched_keys"]} - replaced),
    )
    saved_as = str((config.architectures or [""])[0])
    if not (problem or is_bare or adapter) and "For" in saved_as and saved_as != kind.__name__:
        problem = f"they were saved as {saved_as}" if hasattr(transformers, saved_as) else None
    if problem:
        raise TrackevalError(
            f"{folder}: the weights do not fit {kind.__name__} ({problem}). "
            "Use a checkpoint that was trained and saved with that head."
        )
    assert isinstance(model, nn.Module)
    if lazy:
        stored = {given[name].data_ptr(): tensor for name, tensor in weights.items()}
        _link(model, stored, report["missing_keys"])
    return adapters.apply_adapter(model, folder, adapter) if adapter else model


def _placeholder(tensor: torch.Tensor) -> torch.Tensor:
    """One value in the tensor's shape, whose address shows where transformers has put it."""
    return torch.zeros(()).expand(tensor.shape) if tensor.is_floating_point() else read(tensor)


def _link(model: nn.Module, stored: dict[int, torch.Tensor], absent: set[str]) -> None:
    found = {}
    for name, own in model.state_dict(keep_vars=True).items():
        if (source := stored.get(own.data_ptr())) is not None and source.shape == own.shape:
            found[name] = source
        elif name not in absent:  # Computed from placeholders, so it must never be used.
            unusable = own.detach().to("meta")
            is_parameter = isinstance(own, nn.Parameter)
            meta_init.replace(
                model, name, nn.Parameter(unusable, False) if is_parameter else unusable
            )
    meta_init.link(model, found)


def _model_class(transformers: Any, config: Any, head: str | None) -> Any:
    """Return the class for the task or, with no head, the one that the checkpoint was saved as."""
    saved = getattr(transformers, str((config.architectures or [""])[0]), None)
    if head is None or config.model_type == "dpr":
        return saved if getattr(saved, "config_class", None) is type(config) else None
    # The classes of `AutoModelForCausalLM`, say, are in `MODEL_FOR_CAUSAL_LM_MAPPING`.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", head.removeprefix("Auto"))
    kind = getattr(transformers, f"{words.upper()}_MAPPING").get(type(config), None)
    return (saved if saved in kind else kind[0]) if isinstance(kind, tuple | list) else kind


def _config(folder: Path, args: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING

    stored = read_json(folder / "config.json")
    if stored["model_type"] not in CONFIG_MAPPING or "quantization_config" in stored:
        raise TrackevalError(
            f"{folder}: this {stored['model_type']!r} model is quantized or needs code from the "
            "checkpoint, which is never run. Build it yourself: load.architecture=file.py:name."
        )
    return CONFIG_MAPPING[stored["model_type"]].from_dict(_without_code(stored) | args)


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys through which a configuration can name code or kernels to download."""
    return {
        name: _without_code(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name != "auto_map" and "_implementation" not in name
    }
