"""Reading a pipeline, whose `data` takes the keys of its own task."""

import copy
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, create_model

from trackeval.config.documents import Document, Key, Place, dotted
from trackeval.config.pipeline import FittedThreshold, Pipeline
from trackeval.config.reader import (
    TOP_LEVEL_KEYS,
    Overrides,
    ResolvedConfig,
    Source,
    apply_overrides,
    resolve_config,
    to_document,
)
from trackeval.config.yaml import GUESS
from trackeval.engine.choose_task import choose_task, written_path
from trackeval.errors import UsageError, suggestion
from trackeval.predict.documents import Section
from trackeval.predict.text_files import read_text
from trackeval.runs.suite import SET_NAME
from trackeval.tasks import all_tasks, find_task
from trackeval.utils.progress import log

_FLAGS = {"--checkpoint": ("load", "checkpoint"), "--data": ("data", "source")}


def read_pipeline(
    source: Source | None,
    overrides: Overrides = (),
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    default_task: str | None = None,
) -> ResolvedConfig[Pipeline]:
    file = None if source is None or isinstance(source, Mapping) else os.fspath(source)
    document = to_document(source)
    if file:
        document.tree.setdefault("name", Path(file).stem)
    refuse_bare_keys(overrides)
    apply_overrides(document, overrides)
    replaced = written_path(document, ("load", "checkpoint"))
    for (flag, key), value in zip(_FLAGS.items(), (checkpoint, data), strict=True):
        if value is not None:
            document.set(key, os.fspath(value), Place(flag, Path.cwd()))
    # A heading with nothing under it is an empty section.
    written = {name: value for name, value in document.tree.items() if value is not None}
    document.tree = {"load": {}, "data": {}} | written
    if "task" not in document.tree and (task := default_task or choose_task(document, replaced)):
        document.tree["task"] = task
    sets = _take_sets(document)
    if sets and data is not None:
        log.warning("--data takes the place of the pipeline's sets, so this is one ordinary run.")
        sets = {}
    configs = {name: _resolve(_with_set(document, name, keys), name) for name, keys in sets.items()}
    config = next(iter(configs.values())) if configs else _resolve(document, None)
    _check_fitting(config, list(sets))
    options = {
        name: ResolvedConfig(
            each.settings.data, {key: v for key, v in each.references.items() if key[0] == "data"}
        )
        for name, each in configs.items()
    }
    warnings = [*(_unchecked_guesses(file) if file else []), *config.warnings]
    return replace(config, file=file, warnings=warnings, sets=options)


def _take_sets(document: Document) -> dict[str, dict[str, Any]]:
    """A set that an override makes null is left out, and a lone value is its source."""
    written, where = document.tree.pop("sets", {}), document.place(("sets",)).label
    if not isinstance(written, dict):
        raise UsageError(f"{where}: sets must name each set, as in `clean: {{source: val}}`.")
    sets: dict[str, dict[str, Any]] = {}
    for name, keys in written.items():
        place = document.place(("sets", name))
        if not re.fullmatch(SET_NAME, str(name)) or str(name).lower() in map(str.lower, sets):
            raise UsageError(
                f"{place.label}: {name!r:.80} cannot name a set. Use letters, digits, - and _, "
                "and names that differ in more than their case."
            )
        if keys is not None or place.label != f"override sets.{name}":
            sets[str(name)] = keys if isinstance(keys, dict) else {"source": keys}
    return sets


def _with_set(document: Document, name: str, keys: dict[str, Any]) -> Document:
    """The pipeline with the set's keys laid over `data`."""
    own = copy.deepcopy(document)

    def lay(tree: dict[str, Any], within: Key) -> None:
        for key, value in tree.items():
            if isinstance(value, dict) and value:
                lay(value, (*within, key))
            elif value is not None or (*within, key) != ("source",):
                place = document.place(("sets", name, *within, key))
                own.set(("data", *within, key), copy.deepcopy(value), place)

    lay(keys, ())
    if isinstance(own.tree["data"], dict) and "source" not in own.tree["data"]:
        where = document.place(("sets", name)).label
        raise UsageError(f"{where}: the set {name} has no source. Add sets.{name}.source.")
    return own


def _check_fitting(config: ResolvedConfig[Pipeline], sets: list[str]) -> None:
    if not isinstance(threshold := config.settings.evaluate.threshold, FittedThreshold):
        return
    if sets and threshold.fit_on not in sets:
        raise UsageError(
            "evaluate.threshold.fit_on must name the set that the threshold is fitted on. "
            + suggestion(threshold.fit_on or "", sets)
        )
    if threshold.fit_on and not sets:
        raise UsageError(
            f"evaluate.threshold is fitted on the set {threshold.fit_on}, but there are no sets. "
            "Give it as a number, or remove fit_on to fit it on this data."
        )


def _resolve(document: Document, set_name: str | None) -> ResolvedConfig[Pipeline]:
    paths = [("data", key) for task in all_tasks() for key in task.Options.path_keys]
    try:
        config = resolve_config(document, pipeline_schema(), paths)
    except UsageError as error:
        for flag, key in _FLAGS.items():
            if str(error).endswith(f"{dotted(key)} is required. Add it."):
                raise UsageError(f"{str(error)[:-1]}, or pass {flag}.") from None
        if set_name and re.search(r"\bdata\.", str(error)):
            raise UsageError(f"{error} (In the set {set_name}.)") from None
        raise
    warnings: list[str] = []
    options, read = find_task(config.settings.task).Options, config.settings
    given = _own_keys(read.data, options, ("data",), document, warnings)
    fields = {name: getattr(read, name) for name in Pipeline.model_fields}
    pipeline = Pipeline.model_construct(
        read.model_fields_set, **fields | {"data": options(**given)}
    )
    return replace(config, settings=pipeline, warnings=warnings)


def pipeline_schema() -> type[Pipeline]:
    """The pipeline with the keys of all tasks."""
    options: tuple[type, ...] = tuple(task.Options for task in all_tasks())
    return _with_options(options)


@cache
def _with_options(options: tuple[type[Section], ...]) -> type[Pipeline]:
    data: Any = _merged("Data", options)
    return create_model("Pipeline", __base__=Pipeline, data=(data, ...), sets=(dict[str, data], {}))


def refuse_bare_keys(arguments: Iterable[str]) -> None:
    """`batch_size=3` lacks its section, and is no file."""
    for argument in arguments:
        name, is_set, _ = argument.partition("=")
        if not is_set or name.partition(".")[0] in TOP_LEVEL_KEYS or os.path.lexists(argument):
            continue
        if whole := [key for key in _keys(pipeline_schema()) if key.endswith(f".{name}")]:
            raise UsageError(f"{name} lacks its section. Did you mean {' or '.join(whole)}?")


def _keys(section: type[BaseModel]) -> Iterator[str]:
    for name, spec in section.model_fields.items():
        yield (key := spec.alias or name)
        for kind in (spec.annotation, *get_args(spec.annotation)) if key != "sets" else ():
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{key}.{inner}" for inner in _keys(kind))


def _merged(name: str, sections: Iterable[Any]) -> type[Section]:
    """Tasks that have a key in common must agree on its type, unless it is a section."""
    specs: dict[str, dict[Any, Any]] = defaultdict(dict)
    for section in sections:
        for key, spec in section.model_fields.items():
            specs[key][spec.annotation] = spec
    fields: dict[str, Any] = {}
    for key, by_type in specs.items():
        if len(by_type) == 1:
            fields[key] = next(iter(by_type.items()))
        else:
            inner = _merged(key.title(), by_type)
            fields[key] = (inner, inner())
    return create_model(name, __base__=Section, **fields)


def _own_keys(
    read: Section, options: type[Section], within: Key, document: Document, warnings: list[str]
) -> dict[str, Any]:
    """Return what was set, without other tasks' keys. Those may only have their defaults."""
    given = {}
    for name in sorted(read.model_fields_set):
        value, key = getattr(read, name), (*within, name)
        if name in options.model_fields and isinstance(value, Section):
            section: Any = options.model_fields[name].annotation
            given[name] = _own_keys(value, section, key, document, warnings)
        elif name in options.model_fields:
            given[name] = value
        elif name in read.model_dump(exclude_defaults=True):
            raise UsageError(
                f"{document.place(key).label}: {dotted(key)} would have no effect, since it is a "
                "key of another task. Remove it, or check `task`."
            )
        elif isinstance(value, str):
            warnings.append(f"{dotted(key)} has no effect, since it is a key of another task.")
    return given


def _unchecked_guesses(file: str) -> list[str]:
    """Once `init` has written a guess into the file, it would pass for the user's own word."""
    names = re.findall(rf"# {GUESS} (\w+):", read_text(Path(file)))
    advice = "Check it against the training, then delete that comment."
    return [f"{Path(file).name} still marks its {name} as a guess. {advice}" for name in names]
