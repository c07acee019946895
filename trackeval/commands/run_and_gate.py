"""`run --policy`: evaluating a checkpoint and gating it in one command."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.commands.gate import gate, require_baseline
from trackeval.commands.stop_early import policy_rule
from trackeval.config.policy import Policy, read_policy
from trackeval.engine.job import Job
from trackeval.errors import UsageError
from trackeval.gating.early_stop import stopped_verdict
from trackeval.gating.limits import check_limits
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.outcomes import GateResult
from trackeval.promotion.baseline import Baselines
from trackeval.promotion.reevaluate import Reevaluation, tasks_of
from trackeval.registry import references
from trackeval.registry.stores import open_registry
from trackeval.registry.versions import resolve
from trackeval.runs.listing import find_folder
from trackeval.runs.suite import StoredSuite, open_folder
from trackeval.utils.progress import Progress


@dataclass(frozen=True)
class PlannedGate:
    """The gate that follows a run."""

    file: str
    policy: Policy
    baseline: str | None
    registry_uri: str | None
    allow_no_baseline: bool
    reevaluation: Reevaluation | None = None

    def watching(self, job: Job, *, stop_early: bool) -> Job:
        """Return a job that checks the policy first and, if asked, stops once it would fail."""
        rule = partial(policy_rule, self.policy, self.baseline, self.registry_uri)
        preflight = partial(check_limits, self.policy)
        return replace(job, preflight=preflight, stop_rule=rule if stop_early else None)

    def decide(self, run: StoredSuite, progress: Progress) -> GateResult:
        if run.status == "stopped":
            return stopped_verdict(self.policy, run)
        again = self.reevaluation and replace(self.reevaluation, tasks=tasks_of(run))
        return gate(
            LoadedSuite.of(run, "compare or gate"),
            self.policy,
            self.baseline,
            Baselines(progress, self.registry_uri, again),
            allow_no_baseline=self.allow_no_baseline,
        )[0]


def plan_gate(
    job: Job,
    file: Path,
    baseline: str | None,
    reevaluation: Reevaluation | None = None,
    *,
    allow_no_baseline: bool,
) -> PlannedGate:
    """Read the policy and find the baseline, so that mistakes show before the evaluation."""
    policy, uri = read_policy(file).settings, job.registry_uri
    if reevaluation and job.as_worker:
        raise UsageError(
            "Under torchrun the other processes have ended before the baseline could be scored. "
            "Run without --policy, and then `trackeval gate` with --reevaluate PIPELINE."
        )
    if baseline is None:
        require_baseline(policy, allow_no_baseline)
    elif references.is_reference(baseline):
        reference = references.parse(baseline)
        uri = job.uris.registry_uri() if reference.registry == "mlflow" else uri
        with open_registry(reference, job.uris) as registry:
            if not allow_no_baseline or registry.find(reference):
                version = resolve(registry, reference)
                # The pipeline may register this very run, which would then be the latest.
                baseline = baseline if reference.alias else str(version.reference)
    elif (folder := find_folder(baseline)).exists() or not allow_no_baseline:
        open_folder(folder).require_finished("compare with")
        baseline = str(folder)  # Or `latest` would come to mean this very run.
    elif baseline == "latest":
        baseline = None
    return PlannedGate(str(file), policy, baseline, uri, allow_no_baseline, reevaluation)
