"""`run --policy`: evaluating a checkpoint and gating it in one command."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trackeval.commands.gate import gate, offering_reevaluation, require_baseline
from trackeval.commands.run import run_pipeline
from trackeval.config.policy import Policy, read_policy
from trackeval.engine.job import Job
from trackeval.errors import TrackevalError, UsageError
from trackeval.gating.early_stop import stopped_verdict
from trackeval.gating.limits import check_limits
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.outcomes import GateResult
from trackeval.promotion.baseline import Baselines, pin_baseline
from trackeval.promotion.reevaluate import Reevaluation, tasks_of
from trackeval.promotion.stop_early import policy_rule
from trackeval.runs.suite import StoredSuite
from trackeval.utils.progress import Progress


@dataclass(frozen=True)
class GateOptions:
    """What the command line says of the gate that follows a run."""

    policy: Path
    baseline: str | None
    allow_no_baseline: bool
    stop_early: bool
    reevaluation: Reevaluation | None


class PlannedGate(NamedTuple):
    """A job that knows of its policy, and what the gate needs once the job has run."""

    job: Job
    policy: Policy
    baseline: str | None
    registry_uri: str | None


def run_and_gate(
    job: Job, options: GateOptions, progress: Progress
) -> tuple[StoredSuite, GateResult] | None:
    """Return the run and its verdict, or None under torchrun on any rank but the first."""
    job, policy, baseline, uri = plan_gate(job, options)
    if not (run := run_pipeline(job, progress)):
        return None
    again = options.reevaluation and replace(options.reevaluation, tasks=tasks_of(run))
    words = ["gate", run.reference, "--baseline", str(baseline), "--policy", str(options.policy)]
    try:
        if run.status == "stopped":
            return run, stopped_verdict(policy, run)
        with offering_reevaluation(run, words, uri):
            verdict, _ = gate(
                LoadedSuite.of(run, "compare or gate"),
                policy,
                baseline,
                Baselines(progress, uri, again),
                allow_no_baseline=options.allow_no_baseline,
            )
    except TrackevalError as error:
        error.add_note(f"The evaluation is saved as {run.reference}.")
        raise
    return run, verdict


def plan_gate(job: Job, options: GateOptions) -> PlannedGate:
    """Find the policy, the baseline and its store, so that mistakes show before the evaluation."""
    policy, baseline, uri = read_policy(options.policy).settings, options.baseline, job.registry_uri
    if options.reevaluation and job.as_worker:
        raise UsageError(
            "Under torchrun the other processes have ended before the baseline could be scored. "
            "Run without --policy, and then `trackeval gate` with --reevaluate PIPELINE."
        )
    if baseline is None:
        require_baseline(policy, options.allow_no_baseline)
    else:
        uri = job.uris.registry_uri() if baseline.startswith("models:") else uri
        baseline = pin_baseline(baseline, job.uris, may_be_absent=options.allow_no_baseline)
    rule = partial(policy_rule, policy, baseline, uri) if options.stop_early else None
    job = replace(job, preflight=partial(check_limits, policy), stop_rule=rule)
    return PlannedGate(job, policy, baseline, uri)
