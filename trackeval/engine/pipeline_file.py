"""Reading a pipeline and its overrides, and checking `data` against the keys of its task."""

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
from trackeval.config.pipeline import NO_CHECKPOINT, FittedThreshold, Names, NonEmpty, Pipeline
from trackeval.config.reader import (
    TOP_LEVEL_KEYS,
    Overrides,
    ResolvedConfig,
    SetTask,
    Source,
    apply_overrides,
    resolve_config,
    to_document,
)
from trackeval.config.suite import OF_SETS
from trackeval.config.yaml import GUESS
from trackeval.engine.choose_task import choose_task, written_path
from trackeval.engine.set_documents import Sets, set_documents, take_sets
from trackeval.errors import UsageError, suggestion
from trackeval.predict.documents import Section
from trackeval.predict.text_files import read_text
from trackeval.tasks import all_tasks, find_task
from trackeval.utils.progress import log

_FLAGS = {"--checkpoint": ("load", "checkpoint"), "--data": ("data", "source")}


def read_pipeline(
    source: Source | None,
    overrides: Overrides = (),
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    default_tasks: Mapping[str | None, str] | None = None,
    registry_uri: str | None = None,
) -> ResolvedConfig[Pipeline]:
    """Read and check a pipeline with its overrides.

    `default_tasks` are an earlier run's, by its sets' names, and apply where no task is written.
    Without those, a checkpoint that is a version is looked up in `registry_uri` for its task.
    """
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
    if isinstance(load := document.tree["load"], dict) and load.get("endpoint"):
        document.tree.setdefault("task", "text-generation")
        if not load.get("checkpoint"):
            place = document.place(("load", "endpoint"))
            document.set(("load", "checkpoint"), NO_CHECKPOINT, place)
    sets = take_sets(document)
    if sets and data is not None:
        log.warning("--data takes the place of the pipeline's sets, so this is one ordinary run.")
        sets = {}
    if "task" not in document.tree:
        _choose_tasks(document, sets, default_tasks or {}, replaced, registry_uri)
    configs = {name: _resolve(own, name) for name, own in set_documents(document, sets).items()}
    config = next(iter(configs.values())) if configs else _resolve(document, None)
    _check_fitting(config, list(sets))
    options = {
        name: ResolvedConfig(
            each.settings.data, {key: v for key, v in each.references.items() if key[0] in OF_SETS}
        )
        for name, each in configs.items()
    }
    tasks = {
        name: SetTask(each.settings.task, each.settings.summarize, "metrics" in sets[name])
        for name, each in configs.items()
    }
    warnings = [*(_unchecked_guesses(file) if file else []), *config.warnings]
    return replace(config, file=file, warnings=warnings, sets=options, set_tasks=tasks)


def _choose_tasks(
    document: Document, sets: Sets, known: Mapping[str | None, str], replaced: str, uri: str | None
) -> None:
    """Fill in a missing `task`, from each set's earlier run or else from the checkpoint."""
    for name in sets.keys() & known.keys():
        sets[name].setdefault("task", known[name])
    if sets and all("task" in keys for keys in sets.values()):
        return
    is_agreed = len(set(known.values())) == 1
    if task := next(iter(known.values())) if is_agreed else choose_task(document, replaced, uri):
        document.tree["task"] = task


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
        if set_name and re.search(r"\b(data\.|task:|summarize\.)", str(error)):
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
    own: Any = create_model(
        "Set", __base__=data, task=(NonEmpty | None, None), metrics=(Names | None, None)
    )
    return create_model("Pipeline", __base__=Pipeline, data=(data, ...), sets=(dict[str, own], {}))


def refuse_bare_keys(arguments: Iterable[str]) -> None:
    """Refuse an override that lacks its section, such as `batch_size=3`."""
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
    """Merge tasks' options into one section. Shared keys must agree in type, or be sections."""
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
    """Warn of the guesses that `init` wrote into the file and that are still marked."""
    names = re.findall(rf"# {GUESS} (\w+):", read_text(Path(file)))
    advice = "Check it against the training, then delete that comment."
    return [f"{Path(file).name} still marks its {name} as a guess. {advice}" for name in names]
