"""`trackeval init`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, OverrideArguments
from trackeval.cli.policy import render_policy
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.errors import UsageError
from trackeval.utils.files import short_path


def init(
    checkpoint: Annotated[str | None, typer.Argument(help="As for `run --checkpoint`.")] = None,
    data: Annotated[str | None, typer.Argument(help="As for `run --data`.")] = None,
    overrides: OverrideArguments = None,
    out: Annotated[Path, typer.Option(help="The pipeline file.")] = Path("pipeline.yaml"),
    github: Annotated[
        bool,
        typer.Option(
            "--github",
            help="Write a GitHub workflow; without CHECKPOINT and DATA, for the existing pipeline.",
        ),
    ] = False,
    action: Annotated[
        str | None,
        typer.Option(
            metavar="OWNER/REPO@COMMIT", help="Where the workflow finds trackeval; or ./FOLDER."
        ),
    ] = None,
    champion: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The alias that the workflow guards.",
            show_default="the pipeline's model @champion",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a pipeline file and a policy, with each guess marked, and perhaps a workflow."""
    with session(as_json) as terminal:
        from trackeval.commands.init.pipeline import write_pipeline
        from trackeval.commands.init.workflow import plan_workflow
        from trackeval.engine.pipeline_file import read_pipeline

        if not github and (action or champion):
            raise UsageError("--action and --champion describe the workflow. Add --github.")
        if data is None and (checkpoint is not None or not github):
            raise UsageError(
                "Name a checkpoint and its data, as in: trackeval init epoch_4.pt val/. "
                "For a pipeline that exists, `trackeval init --github` writes only the workflow."
            )
        workflow = plan_workflow(out, action, champion) if github else None
        written: dict[str, Any] = {}
        if data is not None:
            config = read_pipeline(None, overrides or [], checkpoint=checkpoint, data=data)
            written = write_pipeline(config, out, ConsoleProgress(terminal.err))
        if workflow:
            written |= workflow.write()
        terminal.result(written, lambda console: _render(console, written, out))


def _render(console: Console, written: dict[str, Any], pipeline: Path) -> None:
    for name in ("pipeline", "workflow", "requirements"):
        if name in written:
            line(console, name, short_path(written[name]))
    if "policy" in written:
        render_policy(console, written)
    if "pipeline" in written:
        line(console, "next", f"check the lines marked GUESS, then: trackeval run {pipeline}")
    if "workflow" in written:
        line(console, "next", "set the variables and secrets that the workflow names; commit it")
