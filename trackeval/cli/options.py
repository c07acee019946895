"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RUN_HELP = "A run's folder or id, or a model version such as models:/name@champion."

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Pipeline keys to set.", show_default=False),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The new run's folder.", show_default=".trackeval/runs/<id>"),
]
JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print one JSON document on stdout; all else on stderr.")
]
RegistryUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI",
        help="The MLflow store that models:/ refers to.",
        show_default="MLFLOW_REGISTRY_URI, or the tracking store",
    ),
]
MovedCheckpoint = Annotated[
    Path | None, typer.Option("--checkpoint", help="The evaluated checkpoint, if it has moved.")
]
