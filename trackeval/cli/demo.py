"""`trackeval demo`."""

from pathlib import Path
from typing import Annotated

import typer

from trackeval.cli.options import JsonFlag
from trackeval.cli.terminal import session


def demo(
    out: Annotated[Path, typer.Option(help="The demo's folder.")] = Path("trackeval-demo"),
    as_json: JsonFlag = False,
) -> None:
    """See the whole story on handwritten digits, with no network or account."""
    with session(as_json) as terminal:
        from trackeval.cli.demo_steps import run_demo

        terminal.result(run_demo(out, terminal))
