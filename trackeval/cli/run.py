"""`trackeval run`."""

from typing import Annotated

import typer

from trackeval.cli.options import JsonFlag, Out, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line, render_run
from trackeval.cli.terminal import session
from trackeval.distributed.torchrun import worker_rank
from trackeval.errors import UsageError, listing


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
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Evaluate a checkpoint, stream it to the trackers and leave a run folder."""
    with session(as_json, worker_rank()) as terminal:
        from trackeval.commands import run as running
        from trackeval.commands.job import Job
        from trackeval.commands.pipeline_file import read_pipeline
        from trackeval.config.reader import split_arguments

        files, overrides = split_arguments(arguments or [])
        if len(files) > 1:
            raise UsageError(f"Expected one pipeline file, but got {listing(files)}.")
        config = read_pipeline(next(iter(files), None), overrides, checkpoint=checkpoint, data=data)
        progress, as_worker = ConsoleProgress(terminal.err), worker_rank() is not None
        job = Job(config, out, registry_uri, resume=resume, as_worker=as_worker)
        if dry_run:
            report = running.run_job(running.dry_run, job, progress)
            for warning in report["warnings"]:
                terminal.say("warning", warning)
            checked = ", ".join(["settings", "weights", "one batch", *report["trackers"]])
            terminal.result(report, lambda console: line(console, "in order", checked))
            return
        if done := running.run_job(running.run, job, progress):
            terminal.result(done.to_dict(), lambda out: render_run(out, done, warnings=False))
