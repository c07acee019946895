"""`trackeval promote`."""

from typing import Annotated

import typer

from trackeval.cli.options import (
    JsonFlag,
    MovedCheckpoint,
    OverrideArguments,
    PolicyFile,
    Reason,
    Reevaluate,
    RegistryUri,
    RunArgument,
    SameRecipe,
)
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_writable
from trackeval.errors import UsageError
from trackeval.registry.references import parse_alias


def promote(
    reference: RunArgument,
    to: Annotated[str, typer.Option(metavar="REF", help="Such as models:/name@champion.")],
    policy: PolicyFile,
    overrides: OverrideArguments = None,
    reevaluate: Reevaluate = None,
    same_recipe: SameRecipe = False,
    allow_no_baseline: Annotated[
        bool,
        typer.Option(
            "--allow-no-baseline",
            help="Make it the first holder, even if the alias had one or its name looks misspelt.",
        ),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Move it whatever the verdict.")] = False,
    reason: Reason = None,
    checkpoint: MovedCheckpoint = None,
    allow_code: Annotated[
        bool, typer.Option("--allow-code", help="Run the version's stored code to check it.")
    ] = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Gate a run against an alias's holder, and move the alias only on a pass."""
    with session(as_json) as terminal:
        from trackeval.cli.render_decisions import render_promotion
        from trackeval.commands import promote as promoting
        from trackeval.commands.gate import offering_reevaluation
        from trackeval.config.policy import read_policy
        from trackeval.promotion.baseline import Baselines
        from trackeval.promotion.reevaluate import Reevaluation

        if force and not (reason or "").strip():
            raise UsageError('--force needs --reason "…", which is recorded in the registry.')
        alias, rules, progress = parse_alias(to), read_policy(policy), ConsoleProgress(terminal.err)
        run = open_writable(reference, registry_uri, progress)
        again = Reevaluation.of(reevaluate, run, overrides or [], same_recipe)
        baselines = Baselines(progress, registry_uri, again)
        words = ["promote", reference, "--to", to, "--policy", str(policy)]
        with offering_reevaluation(run, words, registry_uri):
            done, _ = promoting.promote(
                run,
                alias,
                rules,
                baselines,
                force=force,
                reason=reason,
                checkpoint=checkpoint,
                allow_code=allow_code,
                allow_no_baseline=allow_no_baseline,
            )
        terminal.result(done.to_dict(), lambda console: render_promotion(console, done))
        raise typer.Exit(0 if force else done.exit_code)
