"""Dual encoders: sentence-transformers folders, plain and DPR encoders, and two towers."""

from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats import huggingface, sentence_transformers
from trackeval.loading.formats.markers import TOWER_FOLDERS
from trackeval.loading.formats.single_file import read_file
from trackeval.loading.weights import StateDict, under
from trackeval.predict.towers import DualEncoder, Tower, dpr_settings


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    """Gather the weights and files of every part, each under its folder's name."""
    if names := _tower_names(folder):
        checkpoint = Checkpoint("two towers", folder, [], {}, "transformers:two-towers")
        for name in names:
            tower = read_folder(folder / name, reading)
            if (tower := tower or huggingface.read_folder(folder / name, reading)) is None:
                raise TrackevalError(f"{folder / name}: not a transformers folder. Save it again.")
            checkpoint.files += tower.files
            checkpoint.tree |= {f"{name}.{key}": tensor for key, tensor in tower.tree.items()}
        return checkpoint
    if not (folder / sentence_transformers.MODULES).is_file():
        return None
    modules = sentence_transformers.later_modules(folder)
    if found := huggingface.read_folder(folder, reading):
        found.format = "sentence-transformers"
        for kind, part in modules:
            found.files += list(part.glob("config.json"))
            if kind == "Dense":
                found.files += (files := huggingface.weight_files(part))
                dense = read_file(files[0], Reading())
                found.tree |= {f"{part.name}.{key}": tensor for key, tensor in dense.items()}
    return found


def build(folder: Path, weights: StateDict, args: dict[str, Any], lazy: bool) -> DualEncoder:
    if names := _tower_names(folder):
        return DualEncoder(*(_tower(folder / n, under(weights, n), args, lazy) for n in names))
    return DualEncoder(tower := _tower(folder, weights, args, lazy), tower)


def _tower_names(folder: Path) -> tuple[str, str] | None:
    return next((n for n in TOWER_FOLDERS if all((folder / each).is_dir() for each in n)), None)


def _tower(folder: Path, weights: StateDict, args: dict[str, Any], lazy: bool) -> Tower:
    modules = sentence_transformers.later_modules(folder)
    parts = tuple(f"{part.name}." for _, part in modules)
    own = {name: tensor for name, tensor in weights.items() if not name.startswith(parts)}
    tower = Tower(folder, huggingface.build_transformer(folder, own, "AutoModel", args, lazy))
    tower.settings = dpr_settings(tower.transformer)
    if (folder / sentence_transformers.MODULES).is_file():
        tower.settings, tower.head = sentence_transformers.read_head(folder, weights)
    return tower
