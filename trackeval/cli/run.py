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
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.runs.suite import StoredSuite

if TYPE_CHECKING:
    from trackeval.commands.run_and_gate import PlannedGate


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
        from trackeval.commands import run as running
        from trackeval.config.reader import split_arguments
        from trackeval.engine.job import Job
        from trackeval.engine.pipeline_file import read_pipeline, refuse_bare_keys

        refuse_bare_keys(arguments or [])
        files, overrides = split_arguments(arguments or [])
        if len(files) > 1:
            raise UsageError(f"Expected one pipeline file, but got {listing(files)}.")
        config = read_pipeline(next(iter(files), None), overrides, checkpoint=checkpoint, data=data)
        progress, as_worker = ConsoleProgress(terminal.err), worker_rank() is not None
        job = Job(config, out, registry_uri, resume=resume, as_worker=as_worker)
        planned = None
        if same_recipe and not reevaluate:
            raise UsageError("Unexpected '--same-recipe': it applies only with --reevaluate.")
        if policy:
            from trackeval.commands.run_and_gate import plan_gate
            from trackeval.promotion.reevaluate import Reevaluation

            # The overrides are the candidate's, so none is stated of the baseline's recipe.
            file = Path(files[0]) if files else None
            again = Reevaluation(file, overrides, same_recipe, data=data) if reevaluate else None
            planned = plan_gate(job, policy, baseline, again, allow_no_baseline=allow_no_baseline)
            job = planned.watching(job, stop_early=stop_early)
        elif baseline or allow_no_baseline or stop_early or reevaluate:
            raise UsageError(
                "--baseline, --allow-no-baseline, --reevaluate and --stop-early need a --policy."
            )
        if dry_run:
            report = running.check_pipeline(job, progress)
            for warning in report["warnings"]:
                terminal.say("warning", warning)
            checked = ", ".join(["settings", "weights", "one batch", *report["trackers"]])
            terminal.result(report, lambda console: line(console, "in order", checked))
            return
        done = running.run_pipeline(job, progress)
        if done and planned:
            _gate(terminal, done, planned)
        elif done:
            terminal.result(done.to_dict(), lambda out: render_stored(out, done, warnings=False))


def _gate(terminal: Terminal, done: StoredSuite, planned: "PlannedGate") -> None:
    from trackeval.cli.gate import offering_reevaluation
    from trackeval.cli.render_decisions import render_verdict

    words = ["gate", done.reference, "--baseline", str(planned.baseline), "--policy", planned.file]
    try:
        with offering_reevaluation(done, words, planned.registry_uri):
            verdict = planned.decide(done, ConsoleProgress(terminal.err))
    except TrackevalError:
        terminal.say("note", f"The evaluation is saved as {done.reference}.")
        raise

    def render(console: Console) -> None:
        render_stored(console, done, warnings=False)
        console.print()
        render_verdict(console, verdict)

    terminal.result(done.to_dict() | {"gate": verdict.to_dict()}, render)
    raise typer.Exit(verdict.exit_code)
