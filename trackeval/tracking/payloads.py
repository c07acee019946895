"""What every tracker is told about a run, in no tracker's own terms."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from trackeval.runs.journal import Event, step_series
from trackeval.runs.panels import Panel, Table, read_panels
from trackeval.runs.run import StoredRun
from trackeval.utils import markdown
from trackeval.utils.numbers import number, span

MAX_TABLE_ROWS = 10_000  # W&B cuts longer tables with only a logged warning.


def step_values(step: Event) -> dict[str, float]:
    return {f"{step_series(step)}/{name}": value for name, value in step["metrics"].items()}


def finals(run: StoredRun) -> dict[str, float]:
    """Return the final metrics, without undefined ones, which a tracker would show as numbers."""
    if not run.finished:
        return {}
    defined = {name: value for name, value in run.metrics.items() if value is not None}
    return defined | {"samples": run.samples}


def parameters(run: StoredRun) -> dict[str, Any]:
    """Return the settings and provenance, which are known from the start and never change."""
    manifest = run.manifest
    pipeline = {k: v for k, v in manifest.pipeline.items() if k not in ("track", "name")}
    return _flat(
        pipeline
        | {"task": run.task, "protocol": manifest.protocol}
        | {"model": manifest.model.model_dump(include={"source", "digest", "parameters"})}
        | {"used": {guess.name: guess.value for guess in manifest.guesses}}
        | manifest.provenance.to_dict()
    )


def outcome(run: StoredRun) -> dict[str, str]:
    found = {
        "status": run.status,
        "data_digest": run.manifest.data.digest,
        "error": run.manifest.error,
        "stopped": run.manifest.stopped and run.manifest.stopped.reason,
    }
    return {name: value for name, value in found.items() if value}


def description(run: StoredRun) -> str:
    """Describe the results as a list, since MLflow draws Markdown tables without any spacing."""
    source = markdown.escape(run.manifest.data.source)
    lines = [f"On {run.samples:,} samples of {source} ({run.status}), with 95% intervals:", ""]
    for name, value in run.metrics.items():
        interval = f" ({span(run.intervals[name])})" if name in run.intervals else ""
        lines.append(f"- {markdown.escape(name)}: **{number(value)}**{interval}")
    return "\n".join(lines)


def panels_to_log(run: StoredRun) -> list[Panel]:
    """Return the task's panels, and the tables that every run has."""
    slices = [
        {"column": column, "value": value, "samples": scores.samples, **scores.metrics}
        for column, values in run.summary.slices.items()
        for value, scores in values.items()
    ]
    tables = [
        Table.of("slices", slices),
        Table.of("pictures", [each.to_dict() for each in run.manifest.pictures]),
        Table.of("mistakes", run.summary.mistakes),
    ]
    return [each for each in (*(read_panels(run.path) or ()), *tables) if each.as_table().rows]


def table_of(panel: Panel, convert: Callable[[str, Any], Any]) -> tuple[list[str], list[list[Any]]]:
    """Return the columns and the rows. `convert` gets each cell with its column."""
    table = panel.as_table()
    return table.columns, [
        list(map(convert, table.columns, row)) for row in table.rows[:MAX_TABLE_ROWS]
    ]


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = prefix + name.replace(" ", "_")
        if isinstance(value, Mapping):
            flat |= _flat(value, key + ".")
        elif isinstance(value, list):
            flat |= {key: json.dumps(value, ensure_ascii=False)[:2000]} if value else {}
        elif value is not None:
            flat[key] = value
    return flat
