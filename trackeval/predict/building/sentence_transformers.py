"""What a sentence-transformers folder says about its modules and their use.

A `modules.json` names classes to import. They are never imported; the four usual ones are read
as data, and any other is refused.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..errors import TrackevalError
from ..text_files import read_json, read_json_value
from ..weights.lazy_tensor import read_all
from ..weights.state_dicts import StateDict, mismatch, under

MODULES = "modules.json"
_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid)
}
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}
# The value that each setting must have, if it is there and not empty.
_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
_OF_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": _TEXT,
    "module_output_name": "token_embeddings",
}
_OF_CROSS_ENCODER = {
    "transformer_task": "sequence-classification",
    "modality_config": {"text": {"method": "forward", "method_output_name": "logits"}},
    "module_output_name": "scores",
}
_OF_VECTORS = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_FOLLOWED = ("max_seq_length", "do_lower_case", "unpad_inputs")
_DENSE_KEYS = ("in_features", "out_features", "bias", "activation_function")


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=-1)


class Truncate(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[..., : self.size]


def later_modules(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and folder of each module after the transformer."""
    if not (path := folder / MODULES).is_file():
        return []
    listed = [(str(m["type"]).rpartition(".")[2], m["path"]) for m in read_json_value(path)]
    if listed[0][0] != "Transformer" or Path(listed[0][1]).name:
        raise _unsupported(path, f"the first module {listed[0][0]} in {listed[0][1]!r}")
    return [(kind, folder / Path(place).name) for kind, place in listed[1:]]


def read_head(folder: Path, weights: StateDict) -> tuple[dict[str, Any], nn.Sequential]:
    """Return the settings under the names of `data.preprocess`, and what follows the pooling."""
    model = _optional(path := folder / "config_sentence_transformers.json")
    if (kind := model.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise _unsupported(path, f"model_type={kind!r}")
    settings, head = _prompts(model) | _text_settings(folder), nn.Sequential()
    settings["similarity"] = model.get("similarity_fn_name") or "cosine"
    for position, (kind, part) in enumerate(later_modules(folder)):
        if kind == "Pooling" and position == 0:
            settings |= _pooling(part)
        elif kind == "Normalize":
            _require(part / "config.json", _OF_VECTORS)
            head.append(Normalize())
        elif kind == "Dense":
            head.extend(_dense(part, under(weights, part.name)))
        else:
            raise _unsupported(folder / MODULES, f"the module {kind}")
    if size := model.get("truncate_dim"):
        head.append(Truncate(int(size)))
    return settings, head


def _prompts(model: Mapping[str, Any]) -> dict[str, Any]:
    prompts = {name: prompt for name, prompt in (model.get("prompts") or {}).items() if prompt}
    default = prompts.get(model.get("default_prompt_name"), "")
    passage = (prompts[name] for name in ("document", "passage", "corpus") if name in prompts)
    return {
        "query_prompt": prompts.get("query", default),
        "passage_prompt": next(passage, default),
        "default_prompt": default,
    }


def cross_encoder_text_settings(folder: Path) -> dict[str, Any]:
    return _text_settings(folder, _OF_CROSS_ENCODER)


def _text_settings(folder: Path, usual: Mapping[str, Any] = _OF_TRANSFORMER) -> dict[str, Any]:
    """Read the transformer module's settings, whose file early releases named otherwise."""
    paths = [folder / "sentence_bert_config.json", *sorted(folder.glob("sentence_*_config.json"))]
    path = next(filter(Path.is_file, paths), paths[0])
    text = _require(path, usual, _FOLLOWED)
    return {"max_length": text.get("max_seq_length"), "lower_case": bool(text.get("do_lower_case"))}


def _pooling(part: Path) -> dict[str, Any]:
    config = read_json(part / "config.json")
    flags = [name[13:] for name, on in config.items() if name.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or flags
    mode = modes if isinstance(modes, str) else "+".join(modes)
    return {"pooling": _POOLINGS.get(mode, mode), "pool_prompt": config.get("include_prompt", True)}


def _dense(part: Path, weights: StateDict) -> nn.Sequential:
    config = _require(part / "config.json", _OF_VECTORS, _DENSE_KEYS)
    activation = str(config.get("activation_function", "torch.nn.Tanh"))
    if not activation.startswith("torch.") or activation.rpartition(".")[2] not in _ACTIVATIONS:
        raise _unsupported(part / "config.json", f"activation_function={activation!r}")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    if problem := mismatch(weights, layer := nn.ModuleDict({"linear": linear})):
        raise TrackevalError(f"{part}: the weights do not fit ({problem}). Save the model again.")
    layer.load_state_dict(read_all(weights))
    return nn.Sequential(linear, _ACTIVATIONS[activation.rpartition(".")[2]]())


def _require(
    path: Path, usual: Mapping[str, Any], followed: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Read a module's settings, and refuse any that is set and neither usual nor followed."""
    config = _optional(path)
    for name, value in config.items():
        if name == "modality_config" and isinstance(value, dict):
            value = {"text": value.get("text")} if "message" not in value else value
        if value and name not in followed and value != usual.get(name):
            raise _unsupported(path, f"{name}={value!r:.80}")
    return config


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _unsupported(path: Path, what: str) -> TrackevalError:
    return TrackevalError(
        f"{path}: has {what}, which is not supported. Score the model elsewhere and "
        "`trackeval import` its TREC run."
    )
