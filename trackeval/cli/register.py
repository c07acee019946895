"""`trackeval register`."""

from typing import Annotated

import typer

from trackeval.cli.options import JsonFlag, MovedCheckpoint, RegistryUri, RunArgument
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import render_registered
from trackeval.cli.terminal import session


def register(
    reference: RunArgument,
    model: Annotated[
        str,
        typer.Option(
            metavar="REF",
            help="models:/NAME or wandb://REGISTRY/NAME; with a version, only attaches results.",
        ),
    ],
    checkpoint: MovedCheckpoint = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a model version from a run's checkpoint, or put its results on an existing one."""
    with session(as_json) as terminal:
        from trackeval.commands import register as registering
        from trackeval.commands.open_run import open_writable
        from trackeval.registry.references import parse
        from trackeval.registry.stores import MlflowUris

        target, progress = parse(model), ConsoleProgress(terminal.err)
        run = open_writable(reference, registry_uri, progress)
        run.require_finished("register")
        uris = MlflowUris(registry_uri, run_folder=run.first.path)
        done = registering.register(run, target, uris, progress, checkpoint)
        terminal.result(done, lambda console: render_registered(console, done))
