"""PEFT adapters, which peft itself applies to their base model."""

import re
import warnings
from pathlib import Path
from typing import Any

from torch import nn

from ..errors import TrackevalError, blamed_on
from ..text_files import read_json
from ..weights.state_dicts import StateDict, describe_mismatch
from .names import ADAPTER_CONFIG

_HEAD = re.compile(r"(classifier|score)(\.out_proj)?\.weight")


def replaced_weights(adapter: StateDict) -> set[str]:
    """List the base model's weights that the adapter replaces whole, such as a new head."""
    return set(map(_base_name, adapter))


def _base_name(name: str) -> str:
    return name.removeprefix("base_model.").removeprefix("model.")


def output_count(adapter: StateDict) -> int | None:
    heads = (t for name, t in adapter.items() if _HEAD.fullmatch(_base_name(name)))
    return next(map(len, heads), None)


def apply_adapter(model: nn.Module, folder: Path, adapter: StateDict) -> nn.Module:
    stored = read_json(folder / ADAPTER_CONFIG)
    # These make peft import a module, or load other adapters, that the file names.
    if stored.get("megatron_config") or stored.get("peft_type") == "XLORA":
        name = "megatron_config" if stored.get("megatron_config") else "peft_type"
        raise _unsupported(folder, name, stored)
    with blamed_on(f"Applying the adapter in {folder}"), warnings.catch_warnings(action="ignore"):
        import peft

        kind: Any = peft.PEFT_TYPE_TO_CONFIG_MAPPING[stored["peft_type"]]
        for name in stored.keys() - kind.__dataclass_fields__.keys():
            if stored.pop(name) not in (None, False, {}, []):  # peft would warn, and go on.
                raise _unsupported(folder, name, read_json(folder / ADAPTER_CONFIG))
        is_resized = _resize_embeddings(model, adapter)
        config = kind(**stored | {"inference_mode": True})
        adapted: Any = peft.get_peft_model(model, config)
        embeddings = peft.get_peft_model_state_dict(adapted, save_embedding_layers=True)
        needed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        problem = describe_mismatch(
            sorted(needed.keys() - adapter.keys()),
            sorted(adapter.keys() - embeddings.keys() - adapted.state_dict().keys()),
            [name for name, t in needed.items() if adapter.get(name, t).shape != t.shape],
        )
        if problem:
            raise TrackevalError(
                f"{folder}: the adapter does not fit the base model ({problem}). Check load.base "
                "and `task`."
            )
        peft.set_peft_model_state_dict(adapted, adapter)
    if is_resized and any(layer.weight.isnan().any() for layer in _embeddings(adapted)):
        raise TrackevalError(
            f"{folder}: the adapter has added tokens, but not their rows in both the embeddings "
            "and the output layer. Save it with `save_embedding_layers=True`."
        )
    changes_inputs = config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None)
    whole: nn.Module = adapted if changes_inputs else adapted.get_base_model()
    return whole


def _resize_embeddings(model: Any, adapter: StateDict) -> bool:
    """Give the model as many tokens as the adapter has. New rows are NaN until it fills them."""
    layers = (name for name, layer in model.named_modules() if isinstance(layer, nn.Embedding))
    before = getattr(model.config, "vocab_size", None)
    for name in (name for name in layers if model.get_submodule(name).num_embeddings == before):
        saved = re.compile(rf"base_model\.model\.{re.escape(name)}\.(\w+\.)*weight")
        rows = next((len(t) for key, t in adapter.items() if saved.fullmatch(key)), before)
        if rows != before:
            model.resize_token_embeddings(rows, mean_resizing=False)
            for layer in _embeddings(model):
                layer.weight.data[before:] = float("nan")
            return True
    return False


def _embeddings(model: Any) -> list[Any]:
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    return [layer for layer in layers if layer is not None]


def _unsupported(folder: Path, name: str, stored: dict[str, Any]) -> TrackevalError:
    return TrackevalError(
        f"{folder / ADAPTER_CONFIG}: has {name}={stored[name]!r:.80}, which is not supported, or "
        "needs a newer peft. Merge the adapter with `merge_and_unload()` and save that."
    )
