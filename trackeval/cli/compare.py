"""`trackeval compare`."""

from typing import Annotated

import typer
from rich.console import Console

from trackeval.cli.options import RUN_HELP, JsonFlag, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.terminal import session


def compare(
    baseline: Annotated[str, typer.Argument(help=RUN_HELP)],
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="Likewise.")],
    shared: Annotated[
        bool, typer.Option("--shared", help="Compare only the samples that both runs have.")
    ] = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs with a baseline, sample by sample."""
    with session(as_json) as terminal:
        from trackeval.cli.render_decisions import render_comparison
        from trackeval.commands import gate as gating
        from trackeval.promotion.baseline import Baselines

        baselines = Baselines(ConsoleProgress(terminal.err), registry_uri)
        found = [gating.compare(baseline, each, baselines, shared=shared) for each in candidates]

        def render(console: Console) -> None:
            for index, comparison in enumerate(found):
                if index:
                    console.print()
                render_comparison(console, comparison)

        terminal.result({"comparisons": [each.to_dict() for each in found]}, render)
