"""`trackeval run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from trackeval.cli.options import AllowNoBaseline, Baseline, JsonFlag, Out, RegistryUri, SameRecipe
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line, render_stored
from trackeval.cli.terminal import Terminal, session
from trackeval.distributed.torchrun import worker_rank
from trackeval.errors import UsageError, listing

if TYPE_CHECKING:
    from trackeval.commands.run_and_gate import GateOptions
    from trackeval.engine.job import Job


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PIPELINE] [KEY=VALUE]...",
            help="A pipeline file, and keys to set, such as evaluate.batch_size=32.",
            show_default=False,
        ),
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="A file, a folder, or an address such as hf://org/name.")
    ] = None,
    data: Annotated[str | None, typer.Option(help="Class folders, or a table.")] = None,
    out: Out = None,
    resume: Annotated[
        bool,
        typer.Option("--resume", help="Resume the unfinished run in --out, or the latest."),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the settings, weights, one batch and the trackers."),
    ] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Gate the run, and exit as `gate` does.")
    ] = None,
    baseline: Baseline = None,
    allow_no_baseline: AllowNoBaseline = False,
    stop_early: Annotated[
        bool, typer.Option("--stop-early", help="End a run that is sure to fail the policy.")
    ] = False,
    reevaluate: Annotated[
        bool,
        typer.Option("--reevaluate", help="If need be, score the baseline's weights on this data."),
    ] = False,
    same_recipe: SameRecipe = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Evaluate a checkpoint, stream it to the trackers and leave a run folder."""
    with session(as_json, worker_rank()) as terminal:
        from trackeval.config.reader import split_arguments
        from trackeval.engine.job import Job
        from trackeval.engine.pipeline_file import read_pipeline, refuse_bare_keys

        refuse_bare_keys(arguments or [])
        files, overrides = split_arguments(arguments or [])
        if len(files) > 1:
            raise UsageError(f"Expected one pipeline file, but got {listing(files)}.")
        if same_recipe and not reevaluate:
            raise UsageError("Unexpected '--same-recipe': it applies only with --reevaluate.")
        if not policy and (baseline or allow_no_baseline or stop_early or reevaluate):
            raise UsageError(
                "--baseline, --allow-no-baseline, --reevaluate and --stop-early need a --policy."
            )
        file, gate = next(iter(files), None), None
        config = read_pipeline(
            file, overrides, checkpoint=checkpoint, data=data, registry_uri=registry_uri
        )
        job = Job(config, out, registry_uri, resume=resume, as_worker=worker_rank() is not None)
        if policy:
            from trackeval.commands.run_and_gate import GateOptions
            from trackeval.promotion.reevaluate import Reevaluation

            # The overrides are the candidate's, so none is stated of the baseline's recipe.
            again = Reevaluation(Path(file) if file else None, overrides, same_recipe, data=data)
            gate = GateOptions(
                policy, baseline, allow_no_baseline, stop_early, again if reevaluate else None
            )
        if dry_run:
            _check(terminal, job, gate)
        elif gate:
            _run_and_gate(terminal, job, gate)
        else:
            _run(terminal, job)


def _check(terminal: Terminal, job: "Job", gate: "GateOptions | None") -> None:
    from trackeval.commands.run import check_pipeline
    from trackeval.commands.run_and_gate import plan_gate

    job = plan_gate(job, gate).job if gate else job
    if not (report := check_pipeline(job, ConsoleProgress(terminal.err))):
        return  # Under torchrun, only the first rank has it.
    for warning in report["warnings"]:
        terminal.say("warning", warning)
    checked = ", ".join(["settings", "weights", "one batch", *report["trackers"]])
    terminal.result(report, lambda console: line(console, "in order", checked))


def _run(terminal: Terminal, job: "Job") -> None:
    from trackeval.commands.run import run_pipeline

    if done := run_pipeline(job, ConsoleProgress(terminal.err)):
        terminal.result(done.to_dict(), lambda out: render_stored(out, done, warnings=False))


def _run_and_gate(terminal: Terminal, job: "Job", gate: "GateOptions") -> None:
    from trackeval.cli.render_decisions import render_verdict
    from trackeval.commands.run_and_gate import run_and_gate

    if not (found := run_and_gate(job, gate, ConsoleProgress(terminal.err))):
        return
    done, verdict = found

    def render(console: Console) -> None:
        render_stored(console, done, warnings=False)
        console.print()
        render_verdict(console, verdict)

    terminal.result(done.to_dict() | {"gate": verdict.to_dict()}, render)
    raise typer.Exit(verdict.exit_code)
