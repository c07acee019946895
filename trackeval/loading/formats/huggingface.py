"""Hugging Face folders: timm's, transformers' and the Trainer's checkpoints."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trackeval.errors import TrackevalError, UsageError
from trackeval.loading import meta_init
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats import adapters
from trackeval.loading.formats.indexed import read_shards, shard_files
from trackeval.loading.formats.markers import ADAPTER_CONFIG, WEIGHT_FILES, has_weights_file
from trackeval.loading.formats.preprocessing import timm_preprocess
from trackeval.loading.formats.trainers import class_names
from trackeval.loading.io.lazy_tensor import read
from trackeval.loading.weights import StateDict, describe_mismatch, under
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.predict.quiet import quiet_transformers
from trackeval.predict.text_files import read_json

_UNUSED_BY_ENCODERS = r"pooler\.|^(cls|lm_head|vocab_\w+|discriminator_predictions)\."
_TRAINING_STATE = ("trainer_state.json", "all_results.json", "train_results.json", "trackeval.json")


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    has_adapter = (folder / ADAPTER_CONFIG).is_file()
    if has_adapter and not has_weights_file(folder):
        raise adapters.lacks_base(folder)
    if "architecture" in config and "input_size" in config:  # As timm wrote it before 0.8.
        config = config | {"pretrained_cfg": config, "label_names": config.get("labels")}
    if "model_type" not in config and "pretrained_cfg" not in config:
        return None
    files = weight_files(folder, config.get("transformers_weights"))
    tree = read_shards(files, Reading(lazy=reading.lazy, verify=reading.verify))
    if has_adapter:
        file, adapter = adapters.read_adapter(folder)
        files, tree = [*files, file], tree | adapter
    files += sorted(
        path
        for pattern in ("*.json", "*.txt", "*.model")
        for path in folder.glob(pattern)
        if path.name not in _TRAINING_STATE and not path.name.startswith(".")
    )
    checkpoint = Checkpoint("transformers", folder, files, tree, classes=class_names(config))
    if "pretrained_cfg" in config:
        _describe_timm(checkpoint, config)
    else:
        checkpoint.architecture = f"transformers:{config['model_type']}"
    checkpoint.problem_type = config.get("problem_type")
    if has_adapter:
        kind = str(read_json(folder / ADAPTER_CONFIG).get("peft_type"))
        checkpoint.settings.append(ResolvedSetting("adapter", kind, ADAPTER_CONFIG))
    if config.get("auto_map"):
        why = "its auto_map names code, which is never run; your own goes in load.architecture"
        checkpoint.settings.append(ResolvedSetting("class", "transformers' own", why, True))
    if (state := folder / "trainer_state.json").is_file():
        checkpoint.step = read_json(state).get("global_step")
    return checkpoint


def build_transformer(
    folder: Path, weights: StateDict, head: str | None, args: dict[str, Any], lazy: bool
) -> nn.Module:
    """Build the model with the `AutoModel…` class named `head`, from exactly these weights."""
    adapter = under(weights, adapters.GROUP)
    if adapter and lazy:
        raise UsageError(f"{folder}: a model with an adapter cannot be split. Merge it first.")
    weights = {name: t for name, t in weights.items() if not name.startswith(adapters.GROUP)}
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


def weight_files(folder: Path, named: str | None = None) -> list[Path]:
    """A configuration may have `named` its weights."""
    for name in [Path(named).name.removesuffix(".index.json")] if named else WEIGHT_FILES:
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            return shard_files(index)
    raise TrackevalError(
        f"{folder}: has a config.json but no {WEIGHT_FILES[0]} or {WEIGHT_FILES[1]}. "
        "If it is still being written or copied, wait."
    )


def _describe_timm(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    usual = config["pretrained_cfg"]
    checkpoint.format = "timm"
    checkpoint.architecture = f"timm:{config.get('architecture')}"
    checkpoint.preprocess = timm_preprocess(usual)
    checkpoint.classes = checkpoint.classes or class_names(usual)
    checkpoint.args = dict(config.get("model_args") or {})
    resized = ("img_size", "in_chans") if usual.get("fixed_input_size") else ("in_chans",)
    checkpoint.preprocess |= timm_preprocess({n: checkpoint.args.get(n) for n in resized})
    if outputs := config.get("num_classes") or len(checkpoint.classes or ()):
        checkpoint.args["num_classes"] = outputs
    if checkpoint.preprocess.get("channels", 3) != 3:
        checkpoint.args["in_chans"] = checkpoint.preprocess["channels"]
    if pool := config.get("global_pool") or usual.get("global_pool"):
        checkpoint.args.setdefault("global_pool", pool)
