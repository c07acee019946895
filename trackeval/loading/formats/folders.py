"""Which files belong to a model besides those that its weights and settings are read from.

A model's own folder is kept whole, so this lists what may be left out. Nothing here needs torch.
"""

import os
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path

from trackeval.loading.formats.markers import has_weights_file
from trackeval.predict.building.names import ADAPTER_CONFIG

_TRAINING_STATE = (
    *("trainer_state.json", "trainer_log.jsonl", "training_args.*", "*_results.json"),
    *("optimizer*", "scheduler*", "scaler*", "sampler*", "rng_state*", "random_states*"),
    *("checkpoint-*", "tmp-checkpoint-*", "custom_checkpoint_*", "pytorch_model_fsdp*"),
    *("global_step*", "latest", "zero_to_fp32.py"),
)
_LOGS = ("runs", "logs", "*.log", "events.out.*", "wandb", "mlruns", "mlartifacts", "mlflow.db")
_OTHER_COPIES_OF_THE_WEIGHTS = (
    *("model*.safetensors", "pytorch_model*", "adapter_model.*", "consolidated*", "original"),
    *("tf_model*", "flax_model*", "rust_model*", "openvino*", "coreml", "onnx", "*.onnx*"),
    *("*.gguf", "*.tflite"),
)
IGNORED = (
    *(".*", "__pycache__", "trackeval.json", "registered_model_meta"),
    *_TRAINING_STATE,
    *_LOGS,
    *_OTHER_COPIES_OF_THE_WEIGHTS,
)
"""Patterns of the files and folders that are no part of the model."""
TEMPLATES = ("chat_template.*", "additional_chat_templates/*")
_FOR_TEXTS = (*TEMPLATES, "generation_config.json", "*.tiktoken", "*.spm", "bpe.codes")
_IN_OWN_FOLDER = (
    *("transformers", "timm", "sentence-transformers", "two towers"),
    *("sharded safetensors", "ModelScope"),
)
_MARKS_OF_OTHER_FOLDERS = (ADAPTER_CONFIG, "run.json", "suite.json", ".sweep.json")


def other_files(root: Path, format_name: str | None, read: Collection[str]) -> dict[str, Path]:
    """Return the model's files that are not among those `read`, by their names from `root`.

    A single file or a trainer's shards may lie among anything, so of the files beside them only
    those for texts are taken.
    """
    if format_name in _IN_OWN_FOLDER:
        found = _walk(root, {parent for name in read for parent in (root / name).parents})
    else:
        found = (path for pattern in _FOR_TEXTS for path in root.glob(pattern))
    named = {path.relative_to(root).as_posix(): path for path in sorted(found) if path.is_file()}
    return {name: path for name, path in named.items() if name not in read}


def _walk(root: Path, own_folders: set[Path]) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        folders[:] = [
            name
            for name in folders
            if Path(parent, name) in own_folders or not _is_foreign(Path(parent, name))
        ]
        yield from (Path(parent, name) for name in files if not _is_ignored(name))


def _is_foreign(folder: Path) -> bool:
    """Whether a folder inside a model's holds a trainer's state, another model or a run."""
    is_marked = any((folder / name).is_file() for name in _MARKS_OF_OTHER_FOLDERS)
    return _is_ignored(folder.name) or is_marked or has_weights_file(folder)


def _is_ignored(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in IGNORED)


def visible_files(path: Path) -> dict[str, Path]:
    """List a checkpoint's files by name: the file itself, or a folder's but the hidden ones."""
    if path.is_file():
        return {path.name: path}
    inner = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    return {
        each.as_posix(): path / each
        for each in inner
        if not any(part.startswith(".") or part == "__pycache__" for part in each.parts)
    }
