"""The task of a pipeline that names none, from what its checkpoint says of itself."""

import copy
from contextlib import suppress
from pathlib import Path

from trackeval.config.documents import Document, Key
from trackeval.config.pipeline import TrackOnly
from trackeval.config.reader import ADDRESS, resolve_config
from trackeval.errors import TrackevalError
from trackeval.loading.sources.hub import download_descriptions
from trackeval.predict.building.names import ADAPTER_CONFIG
from trackeval.predict.card import CARD
from trackeval.predict.text_files import read_json
from trackeval.registry import references
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.tasks import TASKS
from trackeval.tasks.servable import served_task
from trackeval.tasks.spec import TaskHints
from trackeval.utils.secrets import expand_known

_FILES = ["config.json", "modules.json", ADAPTER_CONFIG]
_ADAPTER_HEADS = {
    "CAUSAL_LM": "CausalLM",
    "SEQ_2_SEQ_LM": "Seq2SeqLM",
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
}


def choose_task(document: Document, replaced: str, registry_uri: str | None) -> str | None:
    """Recognise the task from the checkpoint, or else from the one that it `replaced`."""
    source = written_path(document, ("data", "source"))
    named = TaskHints(document.text(("load", "architecture")), source=source)
    for checkpoint in dict.fromkeys([written_path(document, ("load", "checkpoint")), replaced]):
        with suppress(TrackevalError, OSError):  # Loading the checkpoint will say what is wrong.
            if task := _of_version(checkpoint, document, registry_uri):
                return task
            folder = _folder(checkpoint)
            if folder and (folder / CARD).is_file():
                if (task := str(read_json(folder / CARD).get("task"))) in TASKS:
                    return task
            elif task_name := _recognised(named, folder):
                return task_name
    return None


def written_path(document: Document, key: Key) -> str:
    """Return a key's path or address as it will be resolved, or an empty text."""
    text = expand_known(document.text(key))
    return text if not text or ADDRESS.match(text) else str(document.place(key).base / text)


def _of_version(checkpoint: str, document: Document, registry_uri: str | None) -> str | None:
    """Ask a registry for a version's task. A whole model, as a sweep takes it, has its latest's."""
    if not references.is_reference(checkpoint) or references.is_logged_model(checkpoint):
        return None
    track = Document({"track": copy.deepcopy(document.tree.get("track", {}))}, document.places)
    mlflow = resolve_config(track, TrackOnly).settings.track.mlflow
    named = references.parse(checkpoint)
    with open_registry(named, MlflowUris(registry_uri, mlflow.uri if mlflow else None)) as registry:
        version = registry.find(named if named.names_a_version else named.at("latest"))
        return served_task(version) if version else None


def _folder(checkpoint: str) -> Path | None:
    if checkpoint.startswith("hf://"):
        return download_descriptions(checkpoint, _FILES)
    return Path(checkpoint) if checkpoint and Path(checkpoint).is_dir() else None


def _recognised(named: TaskHints, folder: Path | None) -> str | None:
    hints = named if named.architecture or folder is None else _stored_hints(folder, named.source)
    return next((name for name, task in TASKS.items() if task.recognises(hints)), None)


def _stored_hints(folder: Path, source: str) -> TaskHints:
    config, adapter = (
        read_json(folder / name) if (folder / name).is_file() else {}
        for name in ("config.json", ADAPTER_CONFIG)
    )
    saved = config.get("architectures")
    architecture = str(saved[0]) if isinstance(saved, list) and saved else ""
    if head := _ADAPTER_HEADS.get(str(adapter.get("task_type"))):
        architecture = f"For{head}"
    return TaskHints(
        architecture,
        config.get("problem_type"),
        (folder / "modules.json").is_file(),
        source,
        is_encoder_decoder=bool(config.get("is_encoder_decoder")),
    )
