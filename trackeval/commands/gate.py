"""`gate` and `compare`: a candidate against its baseline."""

from dataclasses import replace

from trackeval.commands.open_run import open_any
from trackeval.config.policy import Policy
from trackeval.errors import UsageError
from trackeval.gating.comparison import compare_pair, compare_suite
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import ComparisonResult, GateResult
from trackeval.gating.pairing import Pair, only_pairs, without_baseline
from trackeval.gating.shared import pair_shared
from trackeval.gating.verdict import check_policy, decide, grouped_pairs, require_absolute_check
from trackeval.promotion.baseline import Baselines
from trackeval.runs.suite import StoredSuite


def gate(
    candidate: LoadedSuite,
    policy: Policy,
    baseline: str | StoredSuite | None,
    baselines: Baselines,
    *,
    allow_no_baseline: bool,
) -> tuple[GateResult, dict[SetName, Pair]]:
    """Judge a candidate by a policy. Return the verdict, and the pairs that were compared."""
    check_policy(policy, candidate)  # Before a baseline is fetched or scored.
    found = without_baseline(candidate, "No baseline was named.")
    if baseline is not None:
        found = baselines.resolve(baseline, candidate, policy, may_be_absent=allow_no_baseline)
    else:
        require_baseline(policy, allow_no_baseline)
    if not only_pairs(found):
        require_absolute_check(policy, candidate, " ".join(next(iter(found.values())).notes()))
        found = found if policy.needs_baseline else without_baseline(candidate)
    pairs = grouped_pairs(policy, candidate, found)
    return decide(policy, candidate, {**found, **pairs}), pairs


def require_baseline(policy: Policy, allow_no_baseline: bool) -> None:
    if policy.needs_baseline and not allow_no_baseline:
        raise UsageError(
            "The policy has checks against a baseline. Name one with --baseline, or pass "
            "--allow-no-baseline to skip them."
        )


def compare(
    baseline: str | StoredSuite,
    candidate: str | StoredSuite,
    baselines: Baselines,
    *,
    shared: bool = False,
) -> ComparisonResult:
    stored = open_any(candidate, baselines.registry_uri, baselines.progress)
    loaded = LoadedSuite.of(stored, "compare or gate")
    baselines = replace(baselines, pairing=pair_shared) if shared else baselines
    pairs = only_pairs(baselines.resolve(baseline, loaded))
    return (
        compare_suite(loaded, pairs)
        if loaded.is_suite
        else compare_pair(next(iter(pairs.values())))
    )
