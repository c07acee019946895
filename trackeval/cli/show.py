"""`trackeval show`."""

from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import grid, render_stored
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_any
from trackeval.utils.numbers import cell


def show(
    reference: RunArgument,
    worst: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="List the N worst samples.")
    ] = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's summary."""
    with session(as_json) as terminal:
        found = open_any(reference, registry_uri, ConsoleProgress(terminal.err))
        if worst is None:
            terminal.result(
                found.to_dict(), lambda console: render_stored(console, found, in_full=True)
            )
            return
        from trackeval.commands.worst import worst_samples

        samples = worst_samples(found, worst)
        terminal.result(
            found.to_dict() | {"worst": samples}, lambda console: _render(console, samples)
        )


def _render(console: Console, samples: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for sample in samples for name in sample))
    rows = ([cell(sample.get(name, ""))[:200] for name in names] for sample in samples)
    console.print(grid(names, rows, left=len(names)))
