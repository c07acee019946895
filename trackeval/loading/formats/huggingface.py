"""Hugging Face folders: timm's, transformers' and the Trainer's checkpoints."""

from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import cross_encoders
from trackeval.loading.formats.indexed import read_shards, shard_files
from trackeval.loading.formats.markers import WEIGHT_FILES, has_weights_file
from trackeval.loading.formats.trainers import class_names
from trackeval.predict.building.names import ADAPTER_CONFIG, ADAPTER_FILES, ADAPTER_GROUP
from trackeval.predict.building.preprocessing import timm_preprocess
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.text_files import read_json
from trackeval.predict.weights.single_file import Reading, read_file
from trackeval.predict.weights.state_dicts import StateDict

_TRAINING_STATE = ("trainer_state.json", "all_results.json", "train_results.json", "trackeval.json")


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    has_adapter = (folder / ADAPTER_CONFIG).is_file()
    if has_adapter and not has_weights_file(folder):
        raise _lacks_base(folder)
    if "architecture" in config and "input_size" in config:  # As timm wrote it before 0.8.
        config = config | {"pretrained_cfg": config, "label_names": config.get("labels")}
    if "model_type" not in config and "pretrained_cfg" not in config:
        return None
    files = weight_files(folder, config.get("transformers_weights"))
    tree = read_shards(files, Reading(lazy=reading.lazy, verify=reading.verify))
    if has_adapter:
        file, adapter = _read_adapter(folder, reading)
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
    cross_encoders.describe(checkpoint, config)
    if has_adapter:
        kind = str(read_json(folder / ADAPTER_CONFIG).get("peft_type"))
        checkpoint.settings.append(ResolvedSetting("adapter", kind, ADAPTER_CONFIG))
    if isinstance(remote := config.get("auto_map"), dict) and remote:
        models = (str(name) for kind, name in remote.items() if kind.startswith("AutoModel"))
        checkpoint.remote_class = next(models, None)
        why = "its auto_map names code, which is never run; your own goes in load.architecture"
        checkpoint.settings.append(ResolvedSetting("class", "transformers' own", why, True))
    checkpoint.saved_class = next(map(str, config.get("architectures") or ()), None)
    if (state := folder / "trainer_state.json").is_file():
        checkpoint.step = read_json(state).get("global_step")
    return checkpoint


def weight_files(folder: Path, named: str | None = None) -> list[Path]:
    """Find a folder's weights files, by the usual names or the one `named` in its config."""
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


def _read_adapter(folder: Path, reading: Reading) -> tuple[Path, StateDict]:
    if not (found := [folder / name for name in ADAPTER_FILES if (folder / name).is_file()]):
        raise TrackevalError(
            f"{folder}: has an {ADAPTER_CONFIG} but no {ADAPTER_FILES[0]}. Copy it there; if the "
            f"adapter was merged into the model, remove {ADAPTER_CONFIG}."
        )
    weights = read_file(found[0], Reading(lazy=reading.lazy))
    return found[0], {f"{ADAPTER_GROUP}.{name}": tensor for name, tensor in weights.items()}


def _lacks_base(folder: Path) -> TrackevalError:
    base = read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    return TrackevalError(
        f"{folder}: holds only a PEFT adapter, which says that its base model is {base!r:.200}. "
        "Name that model's folder or its hf:// address in load.base."
    )
