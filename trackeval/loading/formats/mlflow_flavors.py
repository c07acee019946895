"""Making ordinary folders of models in MLflow's transformers flavors.

`MLmodel` names code and loaders. None of that is followed; only weights and settings are read.
"""

import shutil
from pathlib import Path
from typing import Any

from trackeval.config.yaml import parse_value
from trackeval.errors import TrackevalError
from trackeval.predict.card import MLMODEL
from trackeval.predict.text_files import read_json, read_text
from trackeval.utils.cache import cached
from trackeval.utils.files import write_json
from trackeval.utils.progress import Progress

_HEADS = ("text-classification", "sentiment-analysis", "image-classification", "feature-extraction")
"""The pipelines whose `max_length` is the tokenizer's, and not that of an answer."""
_TASKS = (
    *(*_HEADS, "token-classification", "ner", "automatic-speech-recognition"),
    *("text-generation", "text2text-generation"),
)
_CHANGE_NO_SCORE = {"batch_size", "device", "padding", "return_all_scores", "top_k", "truncation"}
_CHANGE_NO_SCORE |= {"return_full_text"}


def as_hugging_face_folder(path: Path) -> Path:
    """Gather an MLflow model's separate parts into one Hugging Face folder, if it has any."""
    if not (path / MLMODEL).is_file():
        return path
    if (whole := path / "model.sentence_transformer").is_dir():
        return whole
    saved = _read(path / MLMODEL)
    flavors = saved.get("flavors") or {}
    if "transformers" not in flavors:
        return path
    parts = [*sorted(path.glob("components/*/")), path / "processor", path / "model", path / "peft"]
    if not any(part.is_dir() for part in parts[-2:]):
        source = flavors["transformers"].get("source_model_name")
        raise TrackevalError(
            f"{path}: was logged with save_pretrained=False, so it only names its model, "
            f"{source!r:.200}. Give that as hf://… in load.checkpoint."
        )
    length = _max_length(path / MLMODEL, flavors, saved.get("metadata") or {})

    def gather(folder: Path) -> None:
        for part in filter(Path.is_dir, parts):
            shutil.copytree(part, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        if length and (settings := folder / "tokenizer_config.json").is_file():
            write_json(settings, read_json(settings) | {"model_max_length": length})

    return cached(str(path), None, gather, Progress())


def _read(file: Path) -> dict[str, Any]:
    found = parse_value(read_text(file, 1 << 20), ("load", "args"), str(file))  # With types.
    return found if isinstance(found, dict) else {}


def _max_length(file: Path, flavors: dict[str, Any], metadata: dict[str, Any]) -> int | None:
    """Return the stored pipeline's `max_length`, and refuse other arguments that matter."""
    stored = dict(flavors.get("python_function", {}).get("config") or {})
    stored = {name: value for name, value in stored.items() if name not in _CHANGE_NO_SCORE}
    task = flavors["transformers"].get("task")
    length = stored.pop("max_length", None) if task in _HEADS else None
    if stored.get("function_to_apply") == "softmax":
        del stored["function_to_apply"]
    if template := metadata.get("prompt_template"):
        stored = {"prompt_template": template}
    if task not in _TASKS:
        stored = {"task": task}
    for name, value in stored.items():
        raise TrackevalError(
            f"{file}: its pipeline has {name}={value!r:.80}, which is not supported. To score the "
            "model without that, save it with `save_pretrained` and name that folder."
        )
    return length and int(length)
