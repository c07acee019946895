"""Dual encoders: sentence-transformers folders, plain and DPR encoders, and two towers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats import huggingface, sentence_transformers
from trackeval.loading.formats.markers import TOWER_FOLDERS
from trackeval.loading.formats.single_file import read_file
from trackeval.loading.tokenizers import Tokenizer, live_tokenizer
from trackeval.loading.weights import StateDict, under


@dataclass(eq=False)
class Tower:
    """One encoder of a dual encoder."""

    folder: Path
    transformer: nn.Module
    head: nn.Sequential = field(default_factory=nn.Sequential)
    """What follows the pooling."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the folder says about its use, under the names of `data.preprocess`."""
    tokenizer: Callable[[int | None], Tokenizer] | None = None
    """Makes one for a greatest length, where the folder holds none of transformers'."""


class DualEncoder(nn.Module):
    """An encoder for queries and one for passages, which may be the same."""

    def __init__(self, query: Tower, passage: Tower) -> None:
        super().__init__()
        self.query, self.passage = query, passage
        towers = dict.fromkeys((query, passage))
        self.parts = nn.ModuleList(part for t in towers for part in (t.transformer, t.head))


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


def live_towers(module: nn.Module) -> DualEncoder | None:
    """Of a transformers encoder in memory, or of a module that has two of them."""

    def tower(part: nn.Module) -> Tower:
        holder = module if hasattr(module, "tokenizer") else part
        found = Tower(Path("the live model"), part, settings=_dpr_settings(part))
        found.tokenizer = lambda length: Tokenizer(live_tokenizer(holder), part, length)
        return found

    for names in (*TOWER_FOLDERS, ("query_model", "context_model")):
        if all(hasattr(getattr(module, name, None), "config") for name in names):
            return DualEncoder(*(tower(getattr(module, name)) for name in names))
    return DualEncoder(only := tower(module), only) if hasattr(module, "config") else None


def _dpr_settings(transformer: nn.Module) -> dict[str, Any]:
    settings = {"pooling": "cls", "similarity": "dot", "title": "pair", "max_length": 256}
    return settings if type(transformer).__name__.startswith("DPR") else {}


def _tower_names(folder: Path) -> tuple[str, str] | None:
    return next((n for n in TOWER_FOLDERS if all((folder / each).is_dir() for each in n)), None)


def _tower(folder: Path, weights: StateDict, args: dict[str, Any], lazy: bool) -> Tower:
    modules = sentence_transformers.later_modules(folder)
    parts = tuple(f"{part.name}." for _, part in modules)
    own = {name: tensor for name, tensor in weights.items() if not name.startswith(parts)}
    tower = Tower(folder, huggingface.build_transformer(folder, own, "AutoModel", args, lazy))
    tower.settings = _dpr_settings(tower.transformer)
    if (folder / sentence_transformers.MODULES).is_file():
        tower.settings, tower.head = sentence_transformers.read_head(folder, weights)
    return tower
