"""Dual encoders: sentence-transformers folders, plain and DPR encoders, and two towers.

A `modules.json` names classes to import. They are never imported; the four usual ones are read
as data, and any other is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats import huggingface
from trackeval.loading.formats.markers import TOWER_FOLDERS
from trackeval.loading.formats.single_file import read_file
from trackeval.loading.io.lazy_tensor import read_all
from trackeval.loading.tokenizers import Tokenizer
from trackeval.loading.weights import StateDict, mismatch, under
from trackeval.utils.text import read_json, read_json_value

_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)
}
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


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
    if not (folder / "modules.json").is_file():
        return None
    if found := huggingface.read_folder(folder, reading):
        found.format = "sentence-transformers"
        for kind, part in _modules(folder):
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


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and folder of each module after the transformer."""
    if not (path := folder / "modules.json").is_file():
        return []
    listed = read_json_value(path)
    return [(str(m["type"]).rpartition(".")[2], folder / Path(m["path"]).name) for m in listed[1:]]


def _tower(folder: Path, weights: StateDict, args: dict[str, Any], lazy: bool) -> Tower:
    modules = _modules(folder)
    parts = tuple(f"{part.name}." for _, part in modules)
    own = {name: tensor for name, tensor in weights.items() if not name.startswith(parts)}
    tower = Tower(folder, huggingface.build_transformer(folder, own, "AutoModel", args, lazy))
    if type(tower.transformer).__name__.startswith("DPR"):
        tower.settings = {"pooling": "cls", "similarity": "dot", "title": "pair", "max_length": 256}
    if modules:
        tower.settings = _sentence_settings(folder)
    for position, (kind, part) in enumerate(modules):
        if kind == "Pooling" and position == 0:
            tower.settings |= _pooling(part)
        elif kind == "Normalize":
            tower.head.append(Normalize())
        elif kind == "Dense":
            tower.head.extend(_dense(part, under(weights, part.name)))
        else:
            raise TrackevalError(
                f"{folder}: its sentence-transformers module {kind} is not supported. "
                "Score the model elsewhere and `trackeval import` its TREC run."
            )
    return tower


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _sentence_settings(folder: Path) -> dict[str, Any]:
    model = _optional(folder / "config_sentence_transformers.json")
    text = _optional(folder / "sentence_bert_config.json")
    prompts = {name: prompt for name, prompt in (model.get("prompts") or {}).items() if prompt}
    default = prompts.get(model.get("default_prompt_name"), "")
    passage = (prompts[name] for name in ("document", "passage", "corpus") if name in prompts)
    return {
        "similarity": model.get("similarity_fn_name") or "cosine",
        "query_prompt": prompts.get("query", default),
        "passage_prompt": next(passage, default),
        "max_length": text.get("max_seq_length"),
        "lower_case": bool(text.get("do_lower_case")),
    }


def _pooling(part: Path) -> dict[str, Any]:
    config = read_json(part / "config.json")
    flags = [name[13:] for name, on in config.items() if name.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or flags
    mode = modes if isinstance(modes, str) else "+".join(modes)
    return {"pooling": _POOLINGS.get(mode, mode), "pool_prompt": config.get("include_prompt", True)}


def _dense(part: Path, weights: StateDict) -> nn.Sequential:
    config = read_json(part / "config.json")
    name = str(config.get("activation_function") or "Identity").rpartition(".")[2]
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    layer = nn.ModuleDict({"linear": linear})
    problem = mismatch(weights, layer)
    if problem or name not in _ACTIVATIONS or config.get("use_residual"):
        raise TrackevalError(f"{part}: this Dense module is not supported ({problem or config}).")
    layer.load_state_dict(read_all(weights))
    return nn.Sequential(linear, _ACTIVATIONS[name]())
