"""`trackeval show`."""

from trackeval.cli.options import JsonFlag, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import render_stored
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_any


def show(
    reference: RunArgument,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's summary."""
    with session(as_json) as terminal:
        found = open_any(reference, registry_uri, ConsoleProgress(terminal.err))
        terminal.result(
            found.to_dict(), lambda console: render_stored(console, found, in_full=True)
        )
