"""`trackeval gate`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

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
from trackeval.errors import NotComparableError, NoWeightsError, OtherClassesError, TrackevalError
from trackeval.runs.suite import StoredSuite
from trackeval.utils.secrets import redact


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
        with offering_reevaluation(run, words, registry_uri):
            verdict, _ = gating.gate(
                LoadedSuite.of(run, "compare or gate"),
                rules,
                baseline,
                baselines,
                allow_no_baseline=allow_no_baseline,
            )
        terminal.result(verdict.to_dict(), lambda console: render_verdict(console, verdict))
        raise typer.Exit(verdict.exit_code)


@contextmanager
def offering_reevaluation(
    run: StoredSuite, command: list[str], registry_uri: str | None
) -> Iterator[None]:
    try:
        yield
    except OtherClassesError:
        raise
    except NotComparableError as error:
        words = ["trackeval", *command, *(["--registry-uri", registry_uri] if registry_uri else [])]
        manifests = [each.manifest for each in run.runs]
        if not manifests[0].model.digest:
            raise TrackevalError(
                f"{error} Import the candidate with the baseline's samples and settings, or score "
                "the baseline on the candidate's."
            ) from None
        if isinstance(error, NoWeightsError):
            raise TrackevalError(
                f"{error} The baseline has no weights to score again, so import or run it on the "
                "candidate's samples and settings, or score the candidate on the baseline's."
            ) from None
        if not manifests[0].pipeline_file and manifests[0].command:
            raise TrackevalError(
                f"{error} To score the baseline's weights on the candidate's data, repeat the "
                "candidate's `run` with --policy, --baseline and --reevaluate."
            ) from None
        words += ["--reevaluate", manifests[0].pipeline_file or "PIPELINE"]
        for manifest in manifests:
            key = f"sets.{manifest.set_name}." if manifest.suite else "data."
            sources = (word for word in manifest.command if word.startswith("data.source="))
            words += [key + word.removeprefix("data.") for word in sources]
        again = redact(shlex.join(words), registry_uri or "")
        raise TrackevalError(
            f"{error} To score the baseline's weights on the candidate's data: {again}"
        ) from None
