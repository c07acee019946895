"""Building a transformers model from its configuration and exactly the given weights."""

import re
from pathlib import Path
from typing import Any, NamedTuple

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
_ONLY_FOR_TRAINING = "num_batches_tracked|masked_spec_embed"
_GENERATION = "generation_config.json"
_TASKS = {
    "ForImageClassification": "task=image-classification",
    "ForSequenceClassification": "task=text-classification, regression or multi-label",
    "ForTokenClassification": "task=token-classification",
    "ForObjectDetection": "task=object-detection",
    "Segmentation": "task=segmentation or instance-segmentation",
    "ForPoseEstimation": "task=keypoints",
    "ForCTC": "task=speech-recognition",
    "WhisperForConditionalGeneration": "task=speech-recognition",
    "ForCausalLM": "task=language-modeling",
    "LMHeadModel": "task=language-modeling",
    "Model": "task=retrieval or similarity, if it encodes texts",
}
"""The tasks for a model, by the end of its class's name."""


class Placement(NamedTuple):
    """The type and the device that a model's weights get. A `lazy` model's are not read."""

    dtype: torch.dtype
    device: torch.device
    lazy: bool


class _Unread:
    """A tensor that transformers reads when its turn comes, as it does safetensors' slices."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> torch.Tensor:
        return read(self._tensor)[index]


def build_transformer(
    folder: Path, weights: StateDict, head: str | None, args: dict[str, Any], placement: Placement
) -> nn.Module:
    """Build the model with the `AutoModel…` class named `head`, from exactly these weights."""
    (dtype, device, lazy), adapter = placement, under(weights, ADAPTER_GROUP)
    if adapter and lazy:
        raise UsageError(f"{folder}: a model with an adapter cannot be split. Merge it first.")
    weights = {name: t for name, t in weights.items() if not name.startswith(ADAPTER_GROUP)}
    given: dict[str, Any] = {
        n: _placeholder(t, dtype) if lazy else _Unread(t) for n, t in weights.items()
    }
    with quiet_transformers() as transformers, blamed_on(f"Building the model in {folder}"):
        config = _config(folder, args)
        if (outputs := adapters.output_count(adapter)) and outputs != config.num_labels:
            config.num_labels = outputs
        kind = _model_class(transformers, config, head)
        if kind is None:
            raise TrackevalError(
                f"{folder}: is a {_saved_as(config) or config.model_type} model, for which "
                f"transformers has no {head or 'class'}. {_how_to_score(config)}"
            )
        # Not `load_state_dict`: transformers renames the keys of older files while it loads.
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(given),
            dtype=dtype,
            device_map=None if device.type == "cpu" else {"": device},
            use_kernels=False,  # They would be downloaded from the Hub.
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are reported below, in our words.
        )
    _require_fit(folder, kind, config, head, report, adapter)
    if (folder / _GENERATION).is_file() and model.can_generate():
        with quiet_transformers() as transformers, blamed_on(f"Reading {folder / _GENERATION}"):
            settings = read_json(folder / _GENERATION)
            model.generation_config = transformers.GenerationConfig.from_dict(settings)
    assert isinstance(model, nn.Module)
    if lazy:
        stored = {given[name].data_ptr(): tensor for name, tensor in weights.items()}
        _link(model, stored, report["missing_keys"])
    adapter = {name: read(tensor).to(device) for name, tensor in adapter.items()}
    return adapters.apply_adapter(model, folder, adapter) if adapter else model


def _require_fit(
    folder: Path, kind: type, config: Any, head: str | None, report: Any, adapter: StateDict
) -> None:
    """Refuse weights that do not fit the model's class, by transformers' `report` on loading."""
    # A bare encoder leaves the checkpoint's pre-training head, and its own pooler, unused.
    is_bare = head == "AutoModel"
    unused = re.compile(_UNUSED_BY_ENCODERS if is_bare else _ONLY_FOR_TRAINING)
    spare = re.compile(_UNUSED_BY_ENCODERS if is_bare or adapter else r"pooler\.|num_batches_tr")
    replaced = adapters.replaced_weights(adapter)
    problem = describe_mismatch(
        sorted(name for name in {*report["missing_keys"]} - replaced if not unused.search(name)),
        sorted(name for name in report["unexpected_keys"] if not spare.search(name)),
        sorted({str(entry[0]) for entry in report["mismatched_keys"]} - replaced),
    )
    saved_as = _saved_as(config)
    if not (problem or is_bare or adapter) and "For" in saved_as and saved_as != kind.__name__:
        with quiet_transformers() as transformers:
            problem = f"they were saved as {saved_as}" if hasattr(transformers, saved_as) else None
    if problem:
        raise TrackevalError(
            f"{folder}: the weights do not fit {kind.__name__} ({problem}). "
            "Use a checkpoint that was trained and saved with that head."
            + ("" if saved_as in ("", kind.__name__) else f" {_how_to_score(config)}")
        )


def _saved_as(config: Any) -> str:
    return str((config.architectures or [""])[0])


def _how_to_score(config: Any) -> str:
    import transformers

    saved_as = _saved_as(config)
    if saved_as and not hasattr(transformers, saved_as):
        return "Name a function of yours that builds it, as load.architecture=file.py:name."
    generator = transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING.get(type(config), None)
    if generator and generator.__name__ == saved_as:
        return f"For a {saved_as}, set task=text-generation."
    for ending, tasks in _TASKS.items():
        if saved_as.endswith(ending) and not (ending == "Model" and config.is_encoder_decoder):
            return f"For a {saved_as}, set {tasks}."
    return (
        "No built-in task scores this model. Write a custom task, as task=file.py:Name, or score "
        "its answers yourself and store them with `trackeval import FILE task=scores`."
    )


def _placeholder(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Stand in for a tensor with one value, whose address shows where transformers puts it."""
    if not tensor.is_floating_point():
        return read(tensor)
    return torch.zeros((), dtype=dtype).expand(tensor.shape)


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
    saved = getattr(transformers, _saved_as(config), None)
    if head is None or config.model_type == "dpr":
        return saved if getattr(saved, "config_class", None) is type(config) else None
    is_causal = _saved_as(config).endswith("ForCausalLM")
    if head == "AutoModelForCausalLM" and config.is_encoder_decoder and not is_causal:
        # BART's causal class would be its decoder alone.
        return transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING.get(type(config), None)
    # The classes of `AutoModelForCausalLM`, say, are in `MODEL_FOR_CAUSAL_LM_MAPPING`.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", head.removeprefix("Auto"))
    kind = getattr(transformers, f"{words.upper()}_MAPPING").get(type(config), None)
    if kind is None and head == "AutoModelForSemanticSegmentation":
        if config.model_type == "oneformer":
            raise TrackevalError(
                "OneFormer also takes a text that names its task, which is not supported. Call it "
                "in a function of yours, and name that in load.predictor."
            )
        kind = transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING.get(type(config), None)
    return (saved if saved in kind else kind[0]) if isinstance(kind, tuple | list) else kind


def _config(folder: Path, args: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING

    stored = read_json(folder / "config.json")
    if stored["model_type"] not in CONFIG_MAPPING or "quantization_config" in stored:
        raise TrackevalError(
            f"{folder}: this {stored['model_type']!r} model is quantized or needs code from the "
            "checkpoint, which is never run. Build it yourself: load.architecture=file.py:name."
        )
    settings = _without_code(_with_floats(stored))
    return CONFIG_MAPPING[stored["model_type"]].from_dict(settings | args)


def _with_floats(value: Any) -> Any:
    """Decode `{"__float__": "Infinity"}`, which transformers writes since JSON has no infinity."""
    if isinstance(value, list):
        return list(map(_with_floats, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__float__"}:
        return float(value["__float__"])
    return {name: _with_floats(each) for name, each in value.items()}


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the keys through which a configuration can name code or kernels to download."""
    return {
        name: _without_code(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name != "auto_map" and "_implementation" not in name
    }
