"""Telling what a file or folder is, by its content."""

from collections.abc import Callable
from pathlib import Path

from trackeval.errors import TrackevalError, listing
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import (
    dcp,
    deepspeed,
    encoders,
    huggingface,
    indexed,
    markers,
    registered,
)
from trackeval.loading.formats.discovery import find_checkpoints
from trackeval.loading.formats.folders import other_files
from trackeval.loading.formats.megatron import iterations, nemo
from trackeval.loading.formats.mlflow_flavors import as_hugging_face_folder
from trackeval.loading.formats.trainers import class_names, describe_file
from trackeval.predict.building.names import ADAPTER_CONFIG, ADAPTER_FILES
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.predict.text_files import read_json
from trackeval.predict.weights.onnx import OnnxModel
from trackeval.predict.weights.single_file import Reading, file_kind, read_file
from trackeval.utils.files import natural_key

_Format = Callable[[Path, Reading], Checkpoint | None]
_TRAINING_FORMATS: tuple[_Format, ...] = (
    deepspeed.read_folder,
    iterations.read_folder,
    dcp.read_folder,
    nemo.read_folder,
    nemo.read_training_folder,
)
_FOLDER_FORMATS: tuple[_Format, ...] = (
    encoders.read_folder,
    huggingface.read_folder,
    registered.read_pytorch_flavor,
    indexed.read_folder,
)


def read_checkpoint(path: Path, reading: Reading) -> Checkpoint:
    if path.is_file() and (path.name == markers.DCP_METADATA or path.match(markers.INDEX)):
        path = path.parent
    if path.is_dir() and len(inside := list(path.iterdir())) == 1 and inside[0].is_dir():
        # Registries and archives often wrap a checkpoint in one more folder.
        path = path if markers.has_rank_folders(path) else inside[0]
    if (path / markers.FSDP_MODEL).is_dir():
        path /= markers.FSDP_MODEL
    if card := VersionCard.find(path):
        return registered.apply_card(_read_files(card.checkpoint, reading), card, reading)
    checkpoint = _read_files(as_hugging_face_folder(path), reading)
    read = checkpoint.named_files()
    checkpoint.other_files = other_files(checkpoint.root, checkpoint.format, read)
    return checkpoint


def as_evaluated(path: Path, card: ModelCard | None) -> Path:
    """Find the iteration of a Megatron folder that a run evaluated, not the latest."""
    names = {name.partition("/")[0] for name in (card.files if card else ())}
    inside = [path / name for name in names if markers.MEGATRON_ITERATION.fullmatch(name)]
    return inside[0] if inside and inside[0].is_dir() else path


def _read_files(path: Path, reading: Reading) -> Checkpoint:
    folder = path if path.is_dir() else path.parent
    if path.name in ADAPTER_FILES and (folder / ADAPTER_CONFIG).is_file():
        path = folder
    if path.is_dir() or path.name in markers.WEIGHT_FILES:
        # A trainer may export the whole model beside its own shards, and that is then the model.
        exported = markers.has_weights_file(folder)
        for read in _FOLDER_FORMATS if exported else (*_TRAINING_FORMATS, *_FOLDER_FORMATS):
            checkpoint = read(folder, reading)
            if checkpoint and (path.is_dir() or path in checkpoint.files):
                return checkpoint
    file = _only_weights_file(path) if path.is_dir() else path
    if markers.is_archive(file):
        return nemo.read_archive(file, reading)
    deepspeed.refuse_zero_3(file)
    tree = read_file(file, reading)
    if isinstance(tree, OnnxModel):
        config = folder / "config.json"
        stored = read_json(config) if config.is_file() else {}
        checkpoint = Checkpoint("ONNX", file, list(tree.files), tree, classes=class_names(stored))
        checkpoint.problem_type = stored.get("problem_type")
        return checkpoint
    if nemo.is_training_file(tree):
        return nemo.read_training_file(file, reading)
    kind = "safetensors" if file_kind(file) == "safetensors" else "torch"
    checkpoint = describe_file(file, tree, kind)
    if path.is_dir() and (folder / "configuration.json").is_file():
        _describe_modelscope(checkpoint, folder)
    return checkpoint


def _only_weights_file(folder: Path) -> Path:
    entries = sorted(folder.iterdir(), key=lambda path: natural_key(path.name))
    visible = [path for path in entries if not path.name.startswith(".")]
    files = [path for path in visible if path.is_file() and file_kind(path)]
    files = files or [path for path in visible if path.is_file() and markers.is_archive(path)]
    files = [path for path in files if path.name in markers.WEIGHT_FILES][:1] or files
    if len(files) == 1:
        return files[0]
    configured = [path for path in visible if (path / "config.json").is_file()]
    if inside := files or configured or [p for p in find_checkpoints(folder) if p != folder]:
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
