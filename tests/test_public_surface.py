"""Everything that users' scripts can depend on, against `fixtures/public-surface.txt`.

A line of that list is a promise. It goes only with an upgrade step in the changelog. To add what is
new:

    TRACKEVAL_TEST_ADD_SURFACE=1 pytest tests/test_public_surface.py
"""

import dataclasses
import inspect
import os
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

import trackeval
from tests.kit.config import Policy, pipeline_schema
from tests.kit.project import PROGRAM, cli, cli_json, paired_runs, weights, write_policy

LIST = Path(__file__).parent / "fixtures/public-surface.txt"
RUN_MEMBERS = "id path status task samples metrics intervals classes doubts records to_dict"
# The keys of these objects are the user's own names.
KEYED_BY_USER = {"metrics", "intervals", "higher_is_better", "files", "args", "slices", "*"}


def parameters(name, function):
    yield f"python {name}"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = "" if each.default is each.empty else f"={each.default!r}"
        position = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {place}"
        yield f"python {name}({each.name}{default}) {position}"


def python_names(run):
    for name in trackeval.__all__:
        yield f"python {name}"
        if inspect.isfunction(value := getattr(trackeval, name)):
            yield from parameters(name, value)
    yield from parameters("Metric", trackeval.Metric)
    yield from parameters("Metric.mean", trackeval.Metric.mean)
    yield from parameters("Metric.from_sums", trackeval.Metric.from_sums)
    yield from parameters("Task.score", trackeval.Task.score)
    yield from parameters("Step.attach", trackeval.Step.attach)
    yield from (f"python Run.{name}" for name in RUN_MEMBERS.split() if hasattr(run, name))
    for kind in (trackeval.Verdict, trackeval.Comparison, trackeval.Step, trackeval.Task):
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        for name in (*vars(kind), *(field.name for field in fields)):
            if not name.startswith("_"):
                yield f"python {kind.__name__}.{name}"


def commands():
    for name, command in PROGRAM.commands.items():
        yield f"command {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for place, each in enumerate(arguments, 1):
            yield f"command {name} argument {place}{' required' * each.required}"
        for each in command.params:
            for flag in (*each.opts, *each.secondary_opts) if each not in arguments else ():
                yield f"command {name} {flag}{' VALUE' * (not each.is_flag)}"


def exit_codes(project):
    """Runs `old` and `new` must exist; the second breaks 20 of 100 samples."""

    def gate(margin):
        policy = write_policy({"metric": "accuracy", "max_regression": margin})
        return "gate", "new", "--baseline", "old", "--policy", policy

    Path("stop.py").write_text("def stop(step):\n    raise KeyboardInterrupt\n")
    for code, meaning, arguments in [
        (1, "error", ["show", "absent"]),
        (2, "usage", ["run", project.pipeline, "evaluate.batch_size=0"]),
        (130, "interrupted", ["run", project.pipeline, "evaluate.callbacks=stop.py:stop"]),
    ]:
        cli(*arguments, code=code)
        yield f"exit {code} {meaning}"
    for code, margin in [(0, 0.5), (3, 0.01), (4, 0.21)]:
        yield f"exit {code} {cli_json(*gate(margin), code=code)['verdict']}"


def keys(prefix, section):
    for name, field in section.model_fields.items():
        yield (key := prefix + (field.alias or name))
        if isinstance(field.default, str | int | float):
            yield f"{key} defaults to {field.default}"
        pending = [field.annotation]
        while pending:
            if get_origin(kind := pending.pop()) is Literal:
                yield from (f"{key} takes {value}" for value in get_args(kind))
            elif inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield from keys(f"{key}.", kind)
            else:
                pending.extend(get_args(kind))


def fields(prefix, value, parent=""):
    if isinstance(value, list):
        for item in value:
            yield from fields(f"{prefix}[]", item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if parent in KEYED_BY_USER:
                # Slices go by column, and then by value.
                yield from fields(f"{prefix}.*", item, "*" if parent == "slices" else "")
            else:
                yield f"{prefix}.{name}"
                yield from fields(f"{prefix}.{name}", item, name)


def printed_documents(project, uri):
    def asked(command, *arguments, code=0):
        return fields(f"json {command} ", cli_json(command, *arguments, code=code))

    yield from fields("json error ", cli_json("show", "absent", code=1))
    yield from asked("run", project.pipeline, "--dry-run")
    yield from asked("run", project.pipeline, "summarize.slices=label", "--out", "first")
    project.run(checkpoint=project.save(weights(3), "second.pt"), out="second")
    yield from asked("show", "first")
    yield from asked("summarize", "first")
    yield from asked("sweep", project.pipeline, "model.pt", "second.pt", "absent.pt", code=1)
    code = ("load.architecture=net.py:Net", "data.preprocess.resize=none")
    yield from asked("init", "model.pt", "val", *code, "--out", "started/pipeline.yaml")
    paired_runs(0, 20, 100)
    yield from asked("import", "old.csv")
    yield from asked("compare", "old", "new")
    yield from asked("compare", "first", "second")
    checks = [{"metric": "accuracy", "min": 0.5}, {"metric": "accuracy", "max_regression": 0.5}]
    policy = write_policy(*checks, {"metric": "accuracy", "slice": "label", "max_regression": 0.1})
    yield from asked("gate", "second", "--baseline", "first", "--policy", policy)
    yield from asked("report", "first", "--out", "report.md")
    yield from asked("sync", "first", f"track.mlflow.uri={uri}")
    store, alias = ("--registry-uri", uri), "models:/m@champion"
    yield from asked("register", "first", "--model", "models:/m", *store)
    for name in ("first", "second"):
        yield from asked("promote", name, "--to", alias, "--policy", policy, *store)
    yield from asked("rollback", alias, "--reason", "a drill", *store)
    yield from asked("history", alias, *store)
    yield from asked("show", alias, *store)


def test_nothing_released_is_gone_and_everything_new_is_listed(project, sqlite_uri):
    found = set(printed_documents(project, sqlite_uri))
    run = trackeval.open_run("first")
    found |= {*python_names(run), *commands(), *exit_codes(project)}
    found |= {*keys("pipeline ", pipeline_schema()), *keys("policy ", Policy)}
    found |= {f"records {name}" for name in run.records().column_names}
    found |= {f"metric {name}" for name in run.metrics}
    listed = set(LIST.read_text().splitlines())
    if os.environ.get("TRACKEVAL_TEST_ADD_SURFACE"):
        listed |= found
        LIST.write_text("".join(f"{line}\n" for line in sorted(listed)))

    assert not sorted(listed - found), "released, so it must stay"
    assert not sorted(found - listed), "new: if it is meant to be public, see this file's top"
