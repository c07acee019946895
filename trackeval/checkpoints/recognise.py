"""Telling what a file or folder is, by its content."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from trackeval.checkpoints import encoders, huggingface, registered
from trackeval.checkpoints.base import Checkpoint
from trackeval.checkpoints.files import file_kind, read_file
from trackeval.checkpoints.trainers import class_names, describe_file
from trackeval.errors import TrackevalError, listing
from trackeval.runs.run import CARD
from trackeval.support.files import natural_key, read_json

_FOLDER_FORMATS: tuple[Callable[[Path, bool], Checkpoint | None], ...] = (
    encoders.read_folder,
    huggingface.read_folder,
    registered.read_mlflow_model,
)


def read_checkpoint(
    path: Path, *, allow_pickle: bool = False, code: ModuleType | None = None
) -> Checkpoint:
    if path.is_dir() and len(inside := list(path.iterdir())) == 1 and inside[0].is_dir():
        path = inside[0]  # Registries and archives often wrap a checkpoint in one more folder.
    checkpoint = _read_files(path, allow_pickle, code)
    return registered.apply_card(checkpoint, path) if (path / CARD).is_file() else checkpoint


def _read_files(path: Path, allow_pickle: bool, code: ModuleType | None) -> Checkpoint:
    folder = path if path.is_dir() else path.parent
    if path.is_dir() or path.name in huggingface.WEIGHT_FILES:
        for read in _FOLDER_FORMATS:
            checkpoint = read(folder, allow_pickle)
            if checkpoint and (path.is_dir() or path in checkpoint.files):
                return checkpoint
    file = _only_weights_file(path) if path.is_dir() else path
    tree = read_file(file, allow_pickle=allow_pickle, code=code)
    kind = "safetensors" if file_kind(file) == "safetensors" else "torch"
    checkpoint = describe_file(file, tree, kind)
    if path.is_dir() and (folder / "configuration.json").is_file():
        _describe_modelscope(checkpoint, folder)
    return checkpoint


def _only_weights_file(folder: Path) -> Path:
    entries = sorted(folder.iterdir(), key=lambda path: natural_key(path.name))
    visible = [path for path in entries if not path.name.startswith(".")]
    files = [path for path in visible if path.is_file() and file_kind(path)]
    files = [path for path in files if path.name in huggingface.WEIGHT_FILES][:1] or files
    if len(files) == 1:
        return files[0]
    if inside := files or [path for path in visible if (path / "config.json").is_file()]:
        raise TrackevalError(
            f"{folder}: holds several checkpoints. Name one of: {listing(p.name for p in inside)}."
        )
    raise TrackevalError(f"{folder}: holds no checkpoint. Name the weights file itself.")


def _describe_modelscope(checkpoint: Checkpoint, folder: Path) -> None:
    configuration = read_json(folder / "configuration.json")
    checkpoint.format, checkpoint.path = "ModelScope", folder
    checkpoint.files.append(folder / "configuration.json")
    sections = (configuration, configuration.get("model"), configuration.get("dataset"))
    found = (class_names(section) for section in sections if isinstance(section, dict))
    checkpoint.classes = checkpoint.classes or next(filter(None, found), None)
