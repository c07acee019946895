"""Settings from a file, overrides and flags, with the environment filled in."""

import copy
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from trackeval.config.documents import Document, Key, Place, Schema, dotted, leaves
from trackeval.config.pipeline import DataOptions, Pipeline, Summarize
from trackeval.config.yaml import parse_value, read_document
from trackeval.errors import UsageError, suggestion
from trackeval.usercode.references import is_code_reference, is_file_reference
from trackeval.utils.secret_scan import secret_arguments
from trackeval.utils.secrets import ENV_REFERENCE, redact, redact_tree

TOP_LEVEL_KEYS = (*(spec.alias or name for name, spec in Pipeline.model_fields.items()), "sets")
_OVERRIDE = re.compile(rf"((?:{'|'.join(TOP_LEVEL_KEYS)})(?:\.[^.=/\\\s]+)*)=(.*)", re.DOTALL)
ADDRESS = re.compile(r"[A-Za-z][\w+.-]+:/")
_PATH_KEYS = {
    *(("load", name) for name in ("checkpoint", "passage_checkpoint", "base")),
    ("data", "source"),
}
_CODE_KEYS = {
    ("task",),
    ("load", "architecture"),
    ("load", "predictor"),
    ("data", "source"),
    ("summarize", "metrics"),
    ("evaluate", "callbacks"),
}

Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, or a mapping with the same keys."""
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class SetTask:
    """What a set of a suite has in place of the pipeline's `task` and `summarize`."""

    task: str
    summarize: Summarize
    has_own_metrics: bool


@dataclass(frozen=True)
class ResolvedConfig(Generic[Schema]):
    """Validated settings, and what is needed to store them without the environment's values."""

    settings: Schema
    references: dict[Key, str] = field(default_factory=dict)
    """The text as written, for each key that uses `${env:NAME}`."""
    file: str | None = None
    warnings: list[str] = field(default_factory=list)
    sets: dict[str, "ResolvedConfig[DataOptions]"] = field(default_factory=dict)
    """A suite's `data` for each set. `settings` then has the first one's."""
    set_tasks: dict[str, SetTask] = field(default_factory=dict)
    """The task of each set that the pipeline names, even if only some are being evaluated."""

    def stored(self) -> dict[str, Any]:
        tree = self.settings.model_dump(mode="json", by_alias=True)
        for container, key in leaves(tree):
            container[key[-1]] = self.references.get(key, container[key[-1]])
        result: dict[str, Any] = redact_tree(tree)
        if "load" in tree:  # The model is built from them again, and a secret there was refused.
            result["load"]["args"] = tree["load"]["args"]
        return result

    def given(self) -> dict[str, Any]:
        """The stored form of only those keys that differ from their defaults."""
        changed = self.settings.model_dump(exclude_defaults=True, by_alias=True)
        return dict(_only(self.stored(), changed))

    def mask(self, text: str) -> str:
        """Put references back in place of their values, in a path or a message."""
        written = [*self.references.values()]
        written += [text for each in self.sets.values() for text in each.references.values()]
        for name in {name for each in written for name in ENV_REFERENCE.findall(each)}:
            if len(value := os.environ.get(name, "")) >= 4:
                text = text.replace(value, f"${{env:{name}}}")
        return redact(text)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate plain arguments from `KEY=VALUE` overrides; `epoch=4.ckpt` is a plain one."""
    overrides = [argument for argument in arguments if _OVERRIDE.fullmatch(argument)]
    plain = [argument for argument in arguments if argument not in overrides]
    for argument in plain:
        if re.fullmatch(r"\w+(\.\w+)+=.*", argument) and not Path(argument).exists():
            raise _not_an_override(argument)
    return plain, overrides


def anchored(reference: str) -> str:
    """Make a path absolute, and leave an address as it is."""
    return reference if ADDRESS.match(reference) else os.path.abspath(reference)  # noqa: PTH100


def to_document(source: Source | None) -> Document:
    if source is None or isinstance(source, Mapping):
        return document_of(source or {})
    return read_document(Path(source))


def document_of(overrides: Overrides) -> Document:
    apply_overrides(document := Document(), overrides)
    return document


def apply_overrides(document: Document, overrides: Overrides) -> None:
    if isinstance(overrides, Mapping):
        for name, value in overrides.items():
            place = Place("the settings given", Path.cwd())
            document.set(tuple(name.split(".")), copy.deepcopy(value), place)
        return
    for override in [overrides] if isinstance(overrides, str) else overrides:
        if not (match := _OVERRIDE.fullmatch(override)):
            raise _not_an_override(override)
        key, label = tuple(match[1].split(".")), f"override {match[1]}"
        document.set(key, parse_value(match[2], key, label), Place(label, Path.cwd()))


def resolve_config(
    document: Document, schema: type[Schema], path_keys: Collection[Key] = ()
) -> ResolvedConfig[Schema]:
    """Fill in the environment, anchor relative paths and validate."""
    _refuse_secret_arguments(document)
    references: dict[Key, str] = {}
    for container, key in leaves(document.tree):
        value, place = container[key[-1]], document.place(key)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            continue
        if ENV_REFERENCE.search(value):
            references[key] = value
            value = _expand(value, key, place)
        is_listed_file = key[:2] in path_keys and key[1] != "classes"  # That list is of names.
        is_path = key in _PATH_KEYS or key in path_keys or is_listed_file
        container[key[-1]] = _anchor(value, key, place.base, is_path)
    return ResolvedConfig(document.validate(schema), references)


def _refuse_secret_arguments(document: Document) -> None:
    load = document.tree.get("load")
    arguments = load.get("args") if isinstance(load, dict) else None
    for key in secret_arguments(arguments, ("load", "args")):
        raise UsageError(
            f"{document.place(key).label}: {dotted(key)} holds a secret, and arguments are stored "
            "with the model. Export the value as a variable, and write '${env:NAME}' in its place."
        )


def _only(stored: Any, wanted: Any) -> Any:
    if isinstance(wanted, dict):
        return {name: _only(stored[name], value) for name, value in wanted.items()}
    if isinstance(wanted, list):
        return [_only(*pair) for pair in zip(stored, wanted, strict=True)]
    return stored


def _not_an_override(argument: str) -> UsageError:
    name = argument.partition("=")[0]
    return UsageError(
        f"{name!r} does not start with a pipeline key, as `evaluate.batch_size=32` does. "
        + suggestion(name.partition(".")[0], TOP_LEVEL_KEYS)
    )


def _expand(text: str, key: Key, place: Place) -> Any:
    if unset := [name for name in ENV_REFERENCE.findall(text) if not os.environ.get(name)]:
        raise UsageError(
            f"{place.label}: {dotted(key)} needs the environment variable {unset[0]}, "
            "which is unset or empty. Export it."
        )
    value = ENV_REFERENCE.sub(lambda match: os.environ[match[1]], text)
    if "args" in key and re.fullmatch(r"[-+.\deE]+|true|false", value):
        return parse_value(value, key, place.label)
    return value


def _anchor(value: str, key: Key, base: Path, is_path: bool) -> str:
    if key == ("track", "mlflow", "uri") and value.startswith("sqlite:///"):
        return f"sqlite:///{_from(base, value.removeprefix('sqlite:///'))}"
    if (key[:2] in _CODE_KEYS or key[::2] == ("checks", "metric")) and is_code_reference(value):
        is_path = is_file_reference(value)
    else:
        is_path = is_path and bool(value) and not ADDRESS.match(value)
    return os.path.normpath(_from(base, value)) if is_path else value


def _from(base: Path, written: str) -> Path:
    try:
        return base / Path(written).expanduser()
    except (RuntimeError, ValueError):  # A name such as `~$labels.csv` is no user's home.
        return base / written
