"""`trackeval summarize`."""

from trackeval.cli.options import JsonFlag, Out, OverrideArguments, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import render_stored
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_any


def summarize(
    reference: RunArgument,
    overrides: OverrideArguments = None,
    out: Out = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Compute other metrics or slices from a run's records, as a new run."""
    with session(as_json) as terminal:
        from trackeval.commands.resummarize import resummarize

        stored = open_any(reference, registry_uri, ConsoleProgress(terminal.err))
        run = resummarize(stored, overrides or [], out)
        terminal.result(run.to_dict(), lambda console: render_stored(console, run))
