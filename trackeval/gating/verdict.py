"""The gate: a policy's checks, and the one verdict that follows from them."""

from trackeval.config.policy import Policy
from trackeval.errors import UsageError
from trackeval.gating.checks import SEVERITY, run_check
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import GateResult
from trackeval.gating.pairing import NoBaseline, Pair


def require_absolute_check(policy: Policy, why: str) -> None:
    if not any(check.margin is None and check.level == "block" for check in policy.checks):
        raise UsageError(
            f"{why} With no baseline, a blocking `min` or `max` check must decide, and the "
            "policy has none. Add one, such as {metric: accuracy, min: 0.8}."
        )


def decide(policy: Policy, candidate: LoadedRun, baseline: Pair | NoBaseline) -> GateResult:
    """Without a pair, the checks against the baseline are skipped."""
    paired = baseline if isinstance(baseline, Pair) else None
    checks = [run_check(check, policy.confidence, candidate, paired) for check in policy.checks]
    objections = _objections(policy, candidate)
    if isinstance(baseline, NoBaseline):
        objections += baseline.objections
    blocking = [check.verdict for check in checks if check.blocking]
    return GateResult(
        verdict=min([*blocking, "fail" if objections else "pass"], key=SEVERITY.__getitem__),
        checks=checks,
        objections=objections,
        confidence=policy.confidence,
        candidate=candidate.describe(),
        baseline=paired.baseline.describe() if paired else None,
        differences=paired.differences() if paired else [],
        notes=baseline.notes(),
    )


def _objections(policy: Policy, candidate: LoadedRun) -> list[str]:
    found = []
    if candidate.manifest.status == "partial" and not policy.allow.partial:
        found.append(
            "The run scored only a sample (data.limit); the policy's allow.partial is off."
        )
    if (skipped := len(candidate.summary.skipped)) > policy.allow.skipped:
        found.append(
            f"The run skipped {skipped} sample(s); the policy's allow.skipped is "
            f"{policy.allow.skipped}."
        )
    return found
