"""`trackeval report`."""

from pathlib import Path
from typing import Annotated

import typer

from trackeval.cli.options import AllowNoBaseline, Baseline, JsonFlag, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_any


def report(
    reference: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ending in .html or .md.")],
    baseline: Baseline = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="Adds the verdict.")] = None,
    allow_no_baseline: AllowNoBaseline = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a report to decide from. It exits 0 whatever the verdict."""
    with session(as_json) as terminal:
        from trackeval.commands.report import write_report
        from trackeval.promotion.baseline import Baselines

        progress = ConsoleProgress(terminal.err)
        run = open_any(reference, registry_uri, progress)
        baselines = Baselines(progress, registry_uri)
        written = write_report(
            run, out, baseline, policy, baselines, allow_no_baseline=allow_no_baseline
        )
        terminal.result(written, lambda console: line(console, "report", str(out)))
