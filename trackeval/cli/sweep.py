"""`trackeval sweep`, and its leaderboard."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import grid, line
from trackeval.cli.terminal import session
from trackeval.distributed.torchrun import worker_rank
from trackeval.errors import UsageError
from trackeval.utils.files import short_path
from trackeval.utils.numbers import number, span


def sweep(
    pipeline: Annotated[Path, typer.Argument(help="The pipeline file.")],
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="CHECKPOINT... [KEY=VALUE]...",
            help="Files, globs, a trainer's output folder, or models:/NAME for unscored versions.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the runs.", show_default=".trackeval/sweeps/<name>"),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep scoring new checkpoints until Ctrl-C.")
    ] = False,
    stop_early: Annotated[
        bool, typer.Option("--stop-early", help="Drop the checkpoints that cannot be the best.")
    ] = False,
    cache_gb: Annotated[
        float, typer.Option(min=0, help="The memory for preprocessed images on each machine.")
    ] = 4,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Evaluate many checkpoints, skip those that are done, and rank them."""
    with session(as_json, worker_rank()) as terminal:
        from trackeval.commands.sweep import run_sweep
        from trackeval.config.reader import split_arguments
        from trackeval.engine.pipeline_file import read_pipeline, refuse_bare_keys

        refuse_bare_keys(arguments)
        names, overrides = split_arguments(arguments)
        if not names:
            raise UsageError("Name the checkpoints, as in: trackeval sweep PIPELINE 'epoch_*.pt'.")
        config = read_pipeline(pipeline, overrides, checkpoint=names[0], registry_uri=registry_uri)
        result = run_sweep(
            config,
            names,
            out,
            ConsoleProgress(terminal.err),
            watch=watch,
            stop_early=stop_early,
            cache_bytes=cache_gb * 1e9,
            registry_uri=registry_uri,
        )
        if result is not None:
            terminal.result(result, lambda console: _render(console, result))
            for failure in result["failed"]:
                terminal.say("error", f"{short_path(failure['checkpoint'])}: {failure['error']}")
            codes = [failure["exit_code"] for failure in result["failed"]]
            raise typer.Exit(1 if codes and result["runs"] else min(codes, default=0))


def _render(console: Console, result: dict[str, Any]) -> None:
    first, *others = next((list(p["sets"]) for p in result["leaderboard"] if "sets" in p), [""])
    rows = [
        (
            short_path(place["checkpoint"]),
            Path(place["path"]).name,
            _standing(place),
            "" if place["step"] is None else place["step"],
            number(place["value"]),
            "" if place["rank"] == 1 else number(place["difference"], signed=True),
            "" if place["rank"] == 1 else span(place["interval"], signed=True),
            *(number(place.get("sets", {}).get(name)) for name in others),
        )
        for place in result["leaderboard"]
    ]
    if rows:
        metric = f"{first}: {result['metric']}" if first else result["metric"]
        header = ("checkpoint", "run", "", "step", metric, "against the best", "interval", *others)
        console.print("", grid(header, rows, left=3), "")
    reused = sum(run["reused"] for run in result["runs"])
    stopped = [run["samples"] for run in result["runs"] if run["status"] == "stopped"]
    counts = f"{len(rows) - reused - len(stopped)} scored, {reused} done before"
    counts += f", {len(result['failed'])} failed"
    if stopped:
        counts += f", {len(stopped)} stopped after {sum(stopped):,} samples in all"
    line(console, "checkpoints", counts)
    line(console, "runs", short_path(result["path"]))


def _standing(place: dict[str, Any]) -> str:
    if place["status"] == "stopped":
        return "stopped: cannot be the best"
    if place["rank"] is None:
        return "not comparable"
    if place["rank"] == 1:
        return "best"
    return "tied with the best" if place["tied_with_best"] else ""
