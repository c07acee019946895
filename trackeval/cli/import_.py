"""`trackeval import`."""

from pathlib import Path
from typing import Annotated

import typer

from trackeval.cli.options import JsonFlag, Out, OverrideArguments
from trackeval.cli.render import render_stored
from trackeval.cli.terminal import session


def import_(
    file: Annotated[
        Path,
        typer.Argument(
            help="A table with the columns id, label and prediction, or what `task=…` takes."
        ),
    ],
    overrides: OverrideArguments = None,
    qrels: Annotated[Path | None, typer.Option(help="The judgments for a TREC run.")] = None,
    out: Out = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a run from predictions that were made elsewhere."""
    with session(as_json) as terminal:
        from trackeval.commands.import_run import import_run

        run = import_run(file, qrels, overrides or [], out)
        terminal.result(run.to_dict(), lambda console: render_stored(console, run))
