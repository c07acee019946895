"""Building a dual encoder from a sentence-transformers folder, a plain encoder or two towers."""

from pathlib import Path
from typing import Any

from ..towers import DualEncoder, Tower, dpr_settings
from ..weights.state_dicts import StateDict, under
from . import sentence_transformers
from .huggingface import Placement, build_transformer
from .names import TOWER_FOLDERS


def build(
    folder: Path, weights: StateDict, args: dict[str, Any], placement: Placement
) -> DualEncoder:
    if names := tower_names(folder):
        return DualEncoder(*(_tower(folder / n, under(weights, n), args, placement) for n in names))
    return DualEncoder(tower := _tower(folder, weights, args, placement), tower)


def tower_names(folder: Path) -> tuple[str, str] | None:
    return next((n for n in TOWER_FOLDERS if all((folder / each).is_dir() for each in n)), None)


def _tower(folder: Path, weights: StateDict, args: dict[str, Any], placement: Placement) -> Tower:
    modules = sentence_transformers.later_modules(folder)
    parts = tuple(f"{part.name}." for _, part in modules)
    own = {name: tensor for name, tensor in weights.items() if not name.startswith(parts)}
    tower = Tower(folder, build_transformer(folder, own, "AutoModel", args, placement))
    tower.settings = dpr_settings(tower.transformer)
    if (folder / sentence_transformers.MODULES).is_file():
        tower.settings, tower.head = sentence_transformers.read_head(folder, weights)
    return tower
