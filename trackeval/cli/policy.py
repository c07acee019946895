"""`trackeval policy`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.utils.files import short_path


def policy(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="A run; or several seeds of one recipe, as runs, a pattern or a sweep's folder.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The policy file.")] = Path("policy.yaml"),
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a policy whose margins an equally good model passes."""
    with session(as_json) as terminal:
        from trackeval.commands.init.policy import write_policy
        from trackeval.commands.seeds import open_seeds

        progress = ConsoleProgress(terminal.err)
        suites = [suite for each in runs for suite in open_seeds(each, registry_uri, progress)]
        with progress.phase("trying margins"):
            written = write_policy(suites, out)
        terminal.result(written, lambda console: render_policy(console, written))


def render_policy(console: Console, written: dict[str, Any]) -> None:
    line(console, "policy", short_path(written["policy"]))
    if written.get("equal_passes") is not None:
        line(
            console,
            "",
            f"An equally good model passes about {written['equal_passes']:.0%} of the time.",
        )
    for each in written.get("catches", []):
        where = f" on {each['set']}" if each["set"] else ""
        loss = f"{each['margin']:g} in {each['metric']}{where}"
        line(console, "", f"One that is worse by {loss} passes one time in twenty at most.")
