"""A pipeline's `sets` as they are written, and the ordinary pipeline that each stands for."""

import copy
import re
from collections.abc import Iterable
from typing import Any

from trackeval.config.documents import Document, Key
from trackeval.config.pipeline import Pipeline
from trackeval.errors import UsageError
from trackeval.predict.documents import Section
from trackeval.runs.suite import SET_NAME
from trackeval.tasks import find_task
from trackeval.tasks.spec import TaskSpec
from trackeval.utils.secrets import expand_known

Sets = dict[str, dict[str, Any]]

_BESIDE_DATA = {"task": ("task",), "metrics": ("summarize", "metrics")}


def take_sets(document: Document) -> Sets:
    """Remove `sets` from the document and return them, without those overridden to null."""
    written, where = document.tree.pop("sets", {}), document.place(("sets",)).label
    if not isinstance(written, dict):
        raise UsageError(f"{where}: sets must name each set, as in `clean: {{source: val}}`.")
    sets: Sets = {}
    for name, keys in written.items():
        place = document.place(("sets", name))
        if not re.fullmatch(SET_NAME, str(name)) or str(name).lower() in map(str.lower, sets):
            raise UsageError(
                f"{place.label}: {name!r:.80} cannot name a set. Use letters, digits, - and _, "
                "and names that differ in more than their case."
            )
        if keys is not None or place.label != f"override sets.{name}":
            keys = keys if isinstance(keys, dict) else {"source": keys}
            sets[str(name)] = {
                key: value
                for key, value in keys.items()
                if value is not None or key not in ("source", *_BESIDE_DATA)
            }
    return sets


def set_documents(document: Document, sets: Sets) -> dict[str, Document]:
    """Make a pipeline for each set. A key under `data` goes to the sets whose tasks take it."""
    tasks = {name: _task_of(document, name, keys) for name, keys in sets.items()}
    _require_one_model(document, tasks)
    documents = {name: copy.deepcopy(document) for name in sets}
    for name, own in documents.items():
        _drop_others_keys(
            own.tree["data"], tasks[name].Options, [t.Options for t in tasks.values()]
        )
        _lay_over(own, document, ("sets", name), sets[name])
        if isinstance(own.tree["data"], dict) and "source" not in own.tree["data"]:
            where = document.place(("sets", name)).label
            raise UsageError(f"{where}: the set {name} has no source. Add sets.{name}.source.")
    return documents


def _task_of(document: Document, name: str, keys: dict[str, Any]) -> TaskSpec[Any]:
    written = keys.get("task", document.tree.get("task", Pipeline.model_fields["task"].default))
    try:
        return find_task(expand_known(str(written)))
    except UsageError as error:
        key = ("sets", name, "task") if "task" in keys else ("task",)
        raise UsageError(f"{document.place(key).label}: {error}") from None


def _require_one_model(document: Document, tasks: dict[str, TaskSpec[Any]]) -> None:
    heads = {task.auto_class: name for name, task in tasks.items() if task.auto_class}
    if len(heads) > 1:
        (head, name), (other_head, other), *_ = heads.items()
        raise UsageError(
            f"{document.place(('sets', other)).label}: the task of the set {name} needs an {head} "
            f"and that of {other} an {other_head}, but a suite has one model. Check each set's "
            "`task`, or give them a pipeline each."
        )


def _drop_others_keys(tree: Any, own: Any, sections: Iterable[Any]) -> None:
    """Remove the keys that only other sets' tasks take. Unknown ones stay, to be refused."""
    for key in list(tree) if isinstance(tree, dict) else ():
        kinds = [each.model_fields[key].annotation for each in sections if key in each.model_fields]
        if kinds and key not in own.model_fields:
            del tree[key]
        elif kinds and all(isinstance(each, type) and issubclass(each, Section) for each in kinds):
            _drop_others_keys(tree[key], own.model_fields[key].annotation, kinds)


def _lay_over(own: Document, document: Document, within: Key, tree: dict[str, Any]) -> None:
    """Put what stands `within` a set where an ordinary pipeline has it."""
    for name, value in tree.items():
        key = (*within, name)
        beside = _BESIDE_DATA.get(name) if len(within) == 2 else None
        if isinstance(value, dict) and value and not beside:
            _lay_over(own, document, key, value)
        else:
            own.set(beside or ("data", *key[2:]), copy.deepcopy(value), document.place(key))
