"""`gate` and `compare`: a candidate against its baseline."""

from trackeval.commands.baseline import Baselines
from trackeval.commands.open_run import open_any
from trackeval.config.policy import Policy
from trackeval.errors import UsageError
from trackeval.gating.comparison import compare_pair
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import ComparisonResult, GateResult
from trackeval.gating.pairing import NoBaseline, Pair
from trackeval.gating.verdict import decide, require_absolute_check
from trackeval.runs.run import StoredRun


def gate(
    candidate: LoadedRun,
    policy: Policy,
    baseline: str | StoredRun | None,
    baselines: Baselines,
    *,
    allow_no_baseline: bool,
) -> tuple[GateResult, Pair | None]:
    found: Pair | NoBaseline = NoBaseline("No baseline was named.")
    if baseline is not None:
        found = baselines.resolve(baseline, candidate, policy, may_be_absent=allow_no_baseline)
    else:
        require_baseline(policy, allow_no_baseline)
    if isinstance(found, Pair):
        return decide(policy, candidate, found), found
    require_absolute_check(policy, found.why)
    return decide(policy, candidate, found if policy.needs_baseline else NoBaseline()), None


def require_baseline(policy: Policy, allow_no_baseline: bool) -> None:
    if policy.needs_baseline and not allow_no_baseline:
        raise UsageError(
            "The policy has checks against a baseline. Name one with --baseline, or pass "
            "--allow-no-baseline to skip them."
        )


def compare(
    baseline: str | StoredRun, candidate: str | StoredRun, baselines: Baselines
) -> ComparisonResult:
    run = open_any(candidate, baselines.registry_uri, baselines.progress)
    paired = baselines.resolve(baseline, LoadedRun.of(run, "compare or gate"))
    assert isinstance(paired, Pair)
    return compare_pair(paired)
