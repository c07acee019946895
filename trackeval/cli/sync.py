"""`trackeval sync`."""

from typing import Annotated

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line, render_trackers
from trackeval.cli.terminal import session
from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.run import StoredRun
from trackeval.utils.files import short_path


def sync(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... [KEY=VALUE]...",
            help="Run folders, and perhaps a new destination such as track.mlflow.uri=http://…",
        ),
    ],
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Deliver what the trackers still lack of finished or interrupted runs."""
    with session(as_json) as terminal:
        from trackeval.commands.open_run import open_writable
        from trackeval.config.reader import split_arguments
        from trackeval.tracking import sync as delivering

        names, overrides = split_arguments(arguments)
        if not names:
            raise UsageError("Name the run to deliver, as in: trackeval sync RUN.")
        progress = ConsoleProgress(terminal.err)
        opened, failed = [open_writable(name, registry_uri, progress) for name in names], False
        runs = [run for stored in opened for run in stored.runs]
        for run in runs:
            try:
                with progress.phase(f"delivering {run.id}"):
                    delivering.sync(run, overrides)
            except UsageError:
                raise
            except TrackevalError as error:
                terminal.say("error", str(error))
                failed = True
        shown = [StoredRun(run.path).to_dict() for run in runs]

        def render(console: Console) -> None:
            for each in shown:
                line(console, "run", short_path(each["path"]))
                render_trackers(console, each)

        fields = ("id", "path", "status", "trackers")
        brief = [{name: each[name] for name in fields} for each in shown]
        terminal.result({"runs": brief, **(brief[0] if len(brief) == 1 else {})}, render)
        raise typer.Exit(int(failed))
