"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

RUN_HELP = "A run's folder or id, or a model version such as models:/name@champion."

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
OverrideArguments = Annotated[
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
PolicyFile = Annotated[Path, typer.Option("--policy", metavar="FILE", help="The policy.")]
Baseline = Annotated[str | None, typer.Option(metavar="RUN", help="The run to compare with.")]
AllowNoBaseline = Annotated[
    bool, typer.Option("--allow-no-baseline", help="Without one, skip the checks that need it.")
]
Reevaluate = Annotated[
    Path | None,
    typer.Option(
        metavar="PIPELINE",
        help="If need be, score the baseline's weights on this pipeline's data first. "
        "KEY=VALUE arguments apply to it.",
    ),
]
SameRecipe = Annotated[
    bool,
    typer.Option(
        "--same-recipe",
        help="With --reevaluate: a baseline with no recipe on record has the pipeline's.",
    ),
]
AliasArgument = Annotated[str, typer.Argument(metavar="REF", help="Such as models:/name@champion.")]
Reason = Annotated[str | None, typer.Option(help="Why; it is recorded in the registry.")]
