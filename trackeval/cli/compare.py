"""`trackeval compare`."""

from typing import Annotated

import typer
from rich.console import Console

from trackeval.cli.options import RUN_HELP, JsonFlag, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.terminal import Terminal, session
from trackeval.errors import UsageError


def compare(
    baseline: Annotated[str, typer.Argument(help=RUN_HELP)],
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="Likewise.")],
    shared: Annotated[
        bool, typer.Option("--shared", help="Compare only the samples that both runs have.")
    ] = False,
    seeds: Annotated[
        bool,
        typer.Option(
            "--seeds", help="Compare two recipes, each a pattern or a sweep of three or more runs."
        ),
    ] = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs with a baseline, sample by sample."""
    with session(as_json) as terminal:
        from trackeval.cli.render_decisions import render_comparison
        from trackeval.commands import gate as gating
        from trackeval.promotion.baseline import Baselines

        if seeds:
            _compare_seeds(terminal, baseline, candidates, shared, registry_uri)
            return
        baselines = Baselines(ConsoleProgress(terminal.err), registry_uri)
        found = [gating.compare(baseline, each, baselines, shared=shared) for each in candidates]

        def render(console: Console) -> None:
            for index, comparison in enumerate(found):
                if index:
                    console.print()
                render_comparison(console, comparison)

        terminal.result({"comparisons": [each.to_dict() for each in found]}, render)


def _compare_seeds(
    terminal: Terminal, baseline: str, candidates: list[str], shared: bool, registry_uri: str | None
) -> None:
    from trackeval.cli.render_decisions import render_recipes
    from trackeval.commands.seeds import compare_seeds

    if shared or len(candidates) > 1:
        raise UsageError(
            "--seeds takes two recipes, and no --shared. Put each pattern in quotes, as in: "
            "trackeval compare 'runs/old-*' 'runs/new-*' --seeds"
        )
    found = compare_seeds(baseline, candidates[0], registry_uri, ConsoleProgress(terminal.err))
    terminal.result(found.to_dict(), lambda console: render_recipes(console, found))
