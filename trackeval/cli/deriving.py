"""The commands that make a run without a model: `import` and `summarize`."""

from pathlib import Path
from typing import Annotated

import typer

from trackeval.cli.options import JsonFlag, Out, Overrides, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import render_run
from trackeval.cli.terminal import session
from trackeval.pipeline.opening import open_any


def import_(
    file: Annotated[
        Path, typer.Argument(help="A table with the columns id, label, prediction; or a TREC run.")
    ],
    overrides: Overrides = None,
    qrels: Annotated[Path | None, typer.Option(help="The judgments for a TREC run.")] = None,
    out: Out = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a run from predictions that were made elsewhere."""
    with session(as_json) as terminal:
        from trackeval.pipeline.derive import import_predictions

        run = import_predictions(file, qrels, overrides or [], out)
        terminal.result(run.to_dict(), lambda console: render_run(console, run))


def summarize(
    reference: RunArgument,
    overrides: Overrides = None,
    out: Out = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Compute other metrics or slices from a run's records, as a new run."""
    with session(as_json) as terminal:
        from trackeval.pipeline.derive import summarize_again

        stored = open_any(reference, registry_uri, ConsoleProgress(terminal.err))
        run = summarize_again(stored, overrides or [], out)
        terminal.result(run.to_dict(), lambda console: render_run(console, run))
