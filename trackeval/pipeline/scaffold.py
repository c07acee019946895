"""`init`: a pipeline file for a checkpoint and its data, with every guess marked."""

import json
import os
from pathlib import Path
from typing import Any

from trackeval.config.reader import Configured
from trackeval.config.schema import Pipeline
from trackeval.errors import TrackevalError
from trackeval.pipeline.stages import load_stage, stores_for
from trackeval.support.files import write_text
from trackeval.support.progress import Progress
from trackeval.support.usercode import is_file_reference

_LISTED_CLASSES = 100


def write_pipeline(config: Configured[Pipeline], path: Path, progress: Progress) -> dict[str, Any]:
    if path.exists():
        raise TrackevalError(f"{path} already exists. Remove it, or choose another --out.")
    prepared = load_stage(config, stores_for(config, None), progress)
    stored, recipe = config.stored(), prepared.manifest["model"]["recipe"]
    tree = _given(stored, config.settings.model_dump(exclude_defaults=True, by_alias=True))
    tree = {"name": Path.cwd().name or "trackeval", "task": stored["task"], **tree}
    tree.setdefault("summarize", {})["metrics"] = [metric.name for metric in prepared.metrics]
    tree.setdefault("track", {"mlflow": {"experiment": tree["name"]}})
    notes: dict[str, list[str]] = {"load": [], "data": []}
    for choice in prepared.choices:
        if choice.name != "device":
            section = "data" if choice in prepared.plan.choices else "load"
            mark = "GUESS, please check. " if choice.guessed else ""
            notes[section].append(f"{mark}{choice.name}: {choice.value} ({choice.source})")
        if (
            choice.guessed
            and choice.name == "classes"
            and len(recipe["classes"]) <= _LISTED_CLASSES
        ):
            tree["data"]["classes"] = recipe["classes"]
        if choice.guessed and choice.name == "preprocessing":
            tree["data"]["preprocess"] = _as_settings(recipe["preprocess"], tree["data"])
    lines = [f"# Run with: trackeval run {path.name}", "# Paths are relative to this file."]
    for name, value in tree.items():
        if not isinstance(value, dict):
            lines.append(f"{name}: {_yaml(value)}")
            continue
        lines += ["", f"{name}:", *(f"  # {' '.join(n.split())}" for n in notes.get(name, []))]
        lines += [f"  {key}: {_yaml(_relative(item, path))}" for key, item in value.items()]
    write_text(path, "\n".join(lines) + "\n")
    return {
        "pipeline": str(path.absolute()),
        "samples": prepared.plan.samples,
        "guesses": prepared.manifest["guesses"],
    }


def _given(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Keep the stored form, which has no secrets, of the keys that the user gave."""
    return {
        name: _given(stored[name], value)
        if isinstance(value, dict)
        else stored[name]
        if value is not None
        else "none"
        for name, value in given.items()
    }


def _as_settings(preprocess: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in preprocess.items() if value and value != "border"}
    return found | dict(data.get("preprocess", {}))


def _relative(value: Any, pipeline: Path) -> Any:
    is_path = isinstance(value, str) and Path(value).is_absolute()
    if is_path and (Path(value).exists() or is_file_reference(value)):
        return Path(os.path.relpath(value, pipeline.absolute().parent)).as_posix()
    return value


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    word = isinstance(value, str) and value.replace("-", "_").isidentifier() and value[0] != "-"
    if word and value.lower() not in ("true", "false", "null"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
