"""`trackeval list`."""

from pathlib import Path
from typing import Any

from rich.console import Console

from trackeval.cli.options import JsonFlag
from trackeval.cli.render import first_metric, grid
from trackeval.cli.terminal import session
from trackeval.runs.listing import RUNS, list_runs
from trackeval.utils.files import short_path

_SHOWN = 50


def list_(as_json: JsonFlag = False) -> None:
    """List the runs that were made from this folder, the newest first."""
    with session(as_json) as terminal:
        runs = list_runs()
        terminal.result({"runs": runs}, lambda console: _render(console, runs))


def _render(console: Console, runs: list[dict[str, Any]]) -> None:
    if not runs:
        console.print("No run has been made from this folder. Start with `trackeval run`.")
        return
    rows = (
        (_name(run), run.get("checkpoint") or "", run["status"], first_metric(run["metrics"]))
        for run in runs[:_SHOWN]
    )
    console.print(grid(("run", "checkpoint", "status", "result"), rows, left=4))
    if len(runs) > _SHOWN:
        console.print(f"and {len(runs) - _SHOWN:,} older ones; --json lists all.")


def _name(run: dict[str, Any]) -> str:
    path = Path(run["path"])
    return path.name if path.parent == RUNS.absolute() else short_path(path)
