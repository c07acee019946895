"""The commands that decide: `compare`, `gate`, `report`, `promote`, `rollback` and `history`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from trackeval.cli import render_decisions as rendering
from trackeval.cli.options import (
    RUN_HELP,
    JsonFlag,
    MovedCheckpoint,
    Overrides,
    RegistryUri,
    RunArgument,
)
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.errors import NotComparableError, TrackevalError, UsageError
from trackeval.pipeline.opening import open_any, open_writable

if TYPE_CHECKING:
    from trackeval.pipeline.judge import Judge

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
Alias = Annotated[str, typer.Argument(metavar="REF", help="Such as models:/name@champion.")]
Reason = Annotated[str | None, typer.Option(help="Why; it is recorded in the registry.")]


def compare(
    baseline: Annotated[str, typer.Argument(help=RUN_HELP)],
    candidates: Annotated[list[str], typer.Argument(metavar="CANDIDATE...", help="Likewise.")],
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs with a baseline, sample by sample."""
    with session(as_json) as terminal:
        from trackeval.pipeline.judge import compare_runs

        progress = ConsoleProgress(terminal.err)
        found = [
            each.to_dict() for each in compare_runs(baseline, candidates, registry_uri, progress)
        ]

        def render(console: Console) -> None:
            for index, comparison in enumerate(found):
                console.print("\n" * bool(index), end="")
                rendering.render_comparison(console, comparison)

        terminal.result({"comparisons": found}, render)


def gate(
    candidate: RunArgument,
    policy: PolicyFile,
    overrides: Overrides = None,
    baseline: Baseline = None,
    allow_no_baseline: AllowNoBaseline = False,
    reevaluate: Reevaluate = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a run against a policy: exit 0 passed, 3 failed, 4 inconclusive."""
    with session(as_json) as terminal:
        from trackeval.gating.policy import read_policy
        from trackeval.pipeline.judge import make_judge

        rules, progress = read_policy(policy).settings, ConsoleProgress(terminal.err)
        run = open_any(candidate, registry_uri, progress)
        judge = make_judge(run, progress, registry_uri, reevaluate, overrides or [])
        with _offering_reevaluation(judge, "gate", candidate, "--baseline", baseline, policy):
            verdict, _ = judge.gate(rules, baseline, allow_no_baseline)
        shown = verdict.to_dict()
        terminal.result(shown, lambda console: rendering.render_verdict(console, shown))
        raise typer.Exit(verdict.exit_code)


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
        from trackeval.pipeline.judge import make_judge
        from trackeval.pipeline.reporting import write_report

        progress = ConsoleProgress(terminal.err)
        judge = make_judge(open_any(reference, registry_uri, progress), progress, registry_uri)
        written = write_report(judge, out, baseline, policy, allow_no_baseline)
        terminal.result(written, lambda console: line(console, "report", str(out)))


def promote(
    reference: RunArgument,
    to: Annotated[str, typer.Option(metavar="REF", help="Such as models:/name@champion.")],
    policy: PolicyFile,
    overrides: Overrides = None,
    reevaluate: Reevaluate = None,
    force: Annotated[bool, typer.Option("--force", help="Move it whatever the verdict.")] = False,
    reason: Reason = None,
    checkpoint: MovedCheckpoint = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Gate a run against an alias's holder, and move the alias only on a pass."""
    with session(as_json) as terminal:
        from trackeval.gating.policy import read_policy
        from trackeval.gating.results import EXIT_CODES
        from trackeval.pipeline import promote as promoting
        from trackeval.pipeline.judge import make_judge

        if force and not (reason or "").strip():
            raise UsageError('--force needs --reason "…", which is recorded in the registry.')
        alias, rules = promoting.parse_alias(to), read_policy(policy)
        progress = ConsoleProgress(terminal.err)
        run = open_writable(reference, registry_uri, progress)
        judge = make_judge(run, progress, registry_uri, reevaluate, overrides or [])
        with _offering_reevaluation(judge, "promote", reference, "--to", to, policy):
            outcome = promoting.promote(
                judge, alias, rules, force=force, reason=reason, checkpoint=checkpoint
            )
        terminal.result(outcome, lambda console: rendering.render_promotion(console, outcome))
        raise typer.Exit(0 if force else EXIT_CODES[outcome["verdict"]])


def rollback(
    reference: Alias,
    reason: Reason = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Give an alias back to its previous holder. Another rollback goes further back."""
    with session(as_json) as terminal:
        from trackeval.pipeline import promote as promoting
        from trackeval.registry.stores import Stores

        done = promoting.rollback(promoting.parse_alias(reference), Stores(registry_uri), reason)
        text = (
            f"{done['alias']} is now version {done['version']} (was {done['previous'] or 'none'})"
        )
        terminal.result(done, lambda console: line(console, "rolled back", text))


def history(reference: Alias, registry_uri: RegistryUri = None, as_json: JsonFlag = False) -> None:
    """Show who held an alias, when, and on what evidence."""
    with session(as_json) as terminal:
        from trackeval.pipeline import promote as promoting
        from trackeval.registry.stores import Stores

        found = promoting.account(promoting.parse_alias(reference), Stores(registry_uri))
        terminal.result(found, lambda console: rendering.render_history(console, found))


@contextmanager
def _offering_reevaluation(
    judge: Judge, command: str, run: str, flag: str, other: str | None, policy: Path
) -> Iterator[None]:
    try:
        yield
    except NotComparableError as error:
        words = ["trackeval", command, run, flag, str(other), "--policy", str(policy)]
        words += ["--registry-uri", judge.registry_uri] if judge.registry_uri else []
        words += ["--reevaluate", judge.run.manifest.get("pipeline_file") or "PIPELINE"]
        words += [word for word in judge.run.manifest["command"] if word.startswith("data.source=")]
        raise TrackevalError(
            f"{error} To score the baseline's weights on the candidate's data: {shlex.join(words)}"
        ) from None
