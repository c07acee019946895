"""Runs as text for a terminal."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from trackeval.engine.panels import panels_of
from trackeval.predict.documents import ResolvedSetting
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.utils.credentials import mask
from trackeval.utils.files import short_path
from trackeval.utils.numbers import cell, number, span

if TYPE_CHECKING:
    from trackeval.runs.panels import Panel, Table

_ROWS = 10
_STATUS_STYLE = {"complete": "green", "partial": "yellow", "running": "cyan"}


def grid(header: Sequence[str], rows: Iterable[Iterable[Any]], left: int = 1) -> Grid:
    """A table whose first `left` columns are text and whose others are numbers."""
    table = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(_cell(name), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    return table


def _cell(value: Any) -> Text:
    """Make a cell, with a line for each item of a list. Secrets are masked before lines fold."""
    lines = value if isinstance(value, list) else [value]
    return Text("\n".join(mask(str(each)).replace("\n", "\ufffd") for each in lines))


def first_metric(metrics: dict[str, float | None]) -> str:
    return next((f"{name} {number(value)}" for name, value in metrics.items()), "")


def line(console: Console, label: str, *parts: str | tuple[str, str]) -> None:
    console.print(Text.assemble((f"{label:<14} ", "dim"), *parts), soft_wrap=True)


def render_settings(console: Console, settings: Iterable[ResolvedSetting]) -> None:
    for setting in settings:
        source = (f"  (guess: {setting.source})", "yellow")
        plain = ("" if setting.name == "device" else f"  (from {setting.source})", "dim")
        line(console, setting.name, setting.value, source if setting.guessed else plain)


def render_stored(
    console: Console, stored: StoredSuite, *, in_full: bool = False, warnings: bool = True
) -> None:
    for run in stored.runs:
        if stored.is_suite:
            console.print()
            line(console, "set", (str(run.manifest.set_name), "bold"))
        render_run(console, run, panels=panels_of(run) if in_full else None, warnings=warnings)
    if stored.is_suite:
        console.print()
        done = sum(run.finished for run in stored.runs)
        counts = f", {done} of {len(stored.manifest.sets)} sets"
        line(console, "suite", f"{stored.reference}: ", _status(stored.status), counts)
    if stored.version:
        render_registered(console, stored.version)


def render_run(
    console: Console,
    run: StoredRun,
    *,
    panels: Sequence[Panel] | None = None,
    warnings: bool = True,
) -> None:
    """Print a run's results. With `panels`, also print its settings and tables."""
    if panels is not None:
        line(console, "checkpoint", run.manifest.model.source)
        line(console, "data", run.manifest.data.source)
        render_settings(console, run.manifest.guesses)
    if run.metrics:
        rows = [(name, number(v), span(run.intervals.get(name))) for name, v in run.metrics.items()]
        console.print("", grid(("metric", "value", "95% interval"), rows), "")
        _render_slices(console, run)
    for panel in panels or ():
        if panel.kind == "table":  # Plots are for the report and the trackers.
            _render_table(console, panel)
    for remark in run.summary.remarks if warnings else ():
        console.print(Text.assemble(("warning: ", "yellow"), str(remark)), soft_wrap=True)
    if run.manifest.threshold or run.summary.latency:
        from trackeval.report import wording

        if run.manifest.threshold:
            line(console, "threshold", wording.threshold(run.manifest.threshold))
        if run.summary.latency:
            line(console, "timed on", wording.timed_on(run.summary.latency))
    line(console, "status", _status(run.status), _counts(run))
    if run.manifest.error:
        line(console, "error", run.manifest.error)
    if run.manifest.stopped:
        line(console, "stopped", run.manifest.stopped.reason)
    line(console, "run", short_path(run.path))
    render_trackers(console, run.to_dict())


def render_registered(console: Console, version: dict[str, Any]) -> None:
    notes = list(version.get("aliases", []))
    if "created" in version:
        notes.append("new" if version["created"] else "results attached")
    if not version.get("verified", True):
        notes.append("unverified: imported predictions")
    line(console, "version", version["reference"], f"  ({', '.join(notes)})" if notes else "")
    render_uploaded_code(console, version.get("uploaded_code", []))


def render_uploaded_code(console: Console, names: list[str]) -> None:
    if names:
        line(
            console,
            "uploaded code",
            ", ".join(names),
            "  (to keep it out, run with load.upload_code=false)",
        )


def render_trackers(console: Console, run: dict[str, Any]) -> None:
    for name, state in run["trackers"].items():
        where = state.get("url") or state.get("uri") or ""
        if state.get("offline"):
            command = (
                f"trackeval sync {shlex.quote(short_path(run['path']))} track.wandb.mode=online"
            )
            line(console, name, f"written offline; upload with: {command}")
        elif not state["synced"]:
            line(console, name, ("not synced ", "yellow"), where)
        elif where.startswith("sqlite:///"):
            store = shlex.quote(f"sqlite:///{short_path(where.removeprefix('sqlite:///'))}")
            line(console, name, f"synced; open with: {_mlflow()} ui --backend-store-uri {store}")
            line(console, "", 'there, choose "Model training" at the top left')
        else:
            line(console, name, f"synced {where}")


def _mlflow() -> str:
    """Return how to start `mlflow` from this shell, even if the environment is not activated."""
    beside = Path(sys.executable).with_name("mlflow")
    on_path = shutil.which("mlflow") == str(beside) or not beside.exists()
    return "mlflow" if on_path else shlex.quote(short_path(beside))


def _status(status: str) -> tuple[str, str]:
    return status, _STATUS_STYLE.get(status, "red")


def _counts(run: StoredRun) -> str:
    summary, text = run.summary, f", {run.samples:,} samples"
    if summary.correct is not None:
        text = f", {summary.correct:,} of {run.samples:,} correct"
    if summary.groups:
        text += f", in {summary.groups:,} groups"
    if summary.seconds:
        text += f", in {summary.seconds:.1f} s ({summary.throughput:,.1f} samples/s)"
    if summary.fast_path.used != "plain":
        text += f", with {summary.fast_path.used}"
    return text


def _render_table(console: Console, table: Table) -> None:
    table = table.without_repeats()
    more = f" (the first {_ROWS} of {len(table.rows):,} rows)" if len(table.rows) > _ROWS else ""
    console.print(Text((table.title or table.name) + more, "bold"))
    rows = [map(cell, row) for row in table.rows[:_ROWS]]
    console.print(grid(table.columns, rows), "")


def _render_slices(console: Console, run: StoredRun) -> None:
    headline = next(iter(run.metrics))
    sign = 1 if run.summary.higher_is_better[headline] else -1
    for column, values in run.summary.slices.items():
        worst = sorted(values.items(), key=lambda item: sign * (item[1].metrics[headline] or 0))
        rows = [
            (
                value,
                each.samples,
                number(each.metrics[headline]),
                span(each.intervals.get(headline)),
            )
            for value, each in worst[:_ROWS]
        ]
        title = column if len(worst) <= _ROWS else f"{column} (worst {_ROWS} of {len(worst)})"
        console.print(grid((title, "samples", headline, "95% interval"), rows), "")
