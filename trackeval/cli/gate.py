"""`trackeval gate`."""

import typer

from trackeval.cli.options import (
    AllowNoBaseline,
    Baseline,
    JsonFlag,
    OverrideArguments,
    PolicyFile,
    Reevaluate,
    RegistryUri,
    RunArgument,
    SameRecipe,
)
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.terminal import session
from trackeval.commands.open_run import open_any


def gate(
    candidate: RunArgument,
    policy: PolicyFile,
    overrides: OverrideArguments = None,
    baseline: Baseline = None,
    allow_no_baseline: AllowNoBaseline = False,
    reevaluate: Reevaluate = None,
    same_recipe: SameRecipe = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a run against a policy: exit 0 passed, 3 failed, 4 inconclusive."""
    with session(as_json) as terminal:
        from trackeval.cli.render_decisions import render_verdict
        from trackeval.commands import gate as gating
        from trackeval.config.policy import read_policy
        from trackeval.gating.loaded_run import LoadedSuite
        from trackeval.promotion.baseline import Baselines
        from trackeval.promotion.reevaluate import Reevaluation

        rules, progress = read_policy(policy).settings, ConsoleProgress(terminal.err)
        run = open_any(candidate, registry_uri, progress)
        again = Reevaluation.of(reevaluate, run, overrides or [], same_recipe)
        baselines = Baselines(progress, registry_uri, again)
        words = ["gate", candidate, "--baseline", str(baseline), "--policy", str(policy)]
        with gating.offering_reevaluation(run, words, registry_uri):
            verdict, _ = gating.gate(
                LoadedSuite.of(run, "compare or gate"),
                rules,
                baseline,
                baselines,
                allow_no_baseline=allow_no_baseline,
            )
        terminal.result(verdict.to_dict(), lambda console: render_verdict(console, verdict))
        raise typer.Exit(verdict.exit_code)
