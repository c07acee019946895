"""The task of a pipeline that names none, from what its checkpoint says of itself."""

from contextlib import suppress
from pathlib import Path

from trackeval.config.documents import Document, Key
from trackeval.config.reader import ADDRESS
from trackeval.errors import TrackevalError
from trackeval.loading.sources.hub import download_descriptions
from trackeval.predict.building.names import ADAPTER_CONFIG
from trackeval.predict.card import CARD
from trackeval.predict.text_files import read_json
from trackeval.tasks import TASKS
from trackeval.tasks.spec import TaskHints
from trackeval.utils.secrets import expand_known

_FILES = ["config.json", "modules.json", ADAPTER_CONFIG]
_ADAPTER_HEADS = {
    "CAUSAL_LM": "CausalLM",
    "SEQ_2_SEQ_LM": "Seq2SeqLM",
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
}


def choose_task(document: Document, replaced: str) -> str | None:
    """Recognise the task from the checkpoint, or else from the one that it `replaced`."""
    source = written_path(document, ("data", "source"))
    named = TaskHints(_text(document, ("load", "architecture")), source=source)
    for checkpoint in dict.fromkeys([written_path(document, ("load", "checkpoint")), replaced]):
        with suppress(TrackevalError, OSError):  # Loading the checkpoint will say what is wrong.
            folder = _folder(checkpoint)
            if folder and (folder / CARD).is_file():
                if (task := str(read_json(folder / CARD).get("task"))) in TASKS:
                    return task
            elif task_name := _recognised(named, folder):
                return task_name
    return None


def written_path(document: Document, key: Key) -> str:
    """Return a key's path or address as it will be resolved, or an empty text."""
    text = expand_known(_text(document, key))
    return text if not text or ADDRESS.match(text) else str(document.place(key).base / text)


def _text(document: Document, key: Key) -> str:
    section = document.tree.get(str(key[0]))
    return str(section.get(key[1]) or "") if isinstance(section, dict) else ""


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
