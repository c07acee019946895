"""The gate: a policy's checks, and the one verdict that follows from them."""

from trackeval.errors import UsageError
from trackeval.gating.checks import SEVERITY, run_check
from trackeval.gating.pairing import Pair, Scored
from trackeval.gating.policy import Policy
from trackeval.gating.results import Verdict


def require_absolute_check(policy: Policy, why: str) -> None:
    if not any(check.margin is None and check.level == "block" for check in policy.checks):
        raise UsageError(
            f"{why} With no baseline, a blocking `min` or `max` check must decide, and the "
            "policy has none. Add one, such as {metric: accuracy, min: 0.8}."
        )


def decide(
    policy: Policy, candidate: Scored, paired: Pair | None, note: str | None = None
) -> Verdict:
    """Without a pair, checks against the baseline are skipped; `note` says why."""
    checks = [run_check(check, policy.confidence, candidate, paired) for check in policy.checks]
    objections = _objections(policy, candidate)
    blocking = [check["verdict"] for check in checks if check["blocking"]]
    return Verdict(
        min([*blocking, "fail" if objections else "pass"], key=SEVERITY.__getitem__),
        checks,
        objections,
        policy.confidence,
        candidate.describe(),
        paired.baseline.describe() if paired else None,
        paired.differences() if paired else [],
        (paired.notes() if paired else []) + ([note] if note else []),
    )


def _objections(policy: Policy, candidate: Scored) -> list[str]:
    found = []
    if candidate.manifest["status"] == "partial" and not policy.allow.partial:
        found.append(
            "The run scored only a sample (data.limit); the policy's allow.partial is off."
        )
    if (skipped := len(candidate.summary["skipped"])) > policy.allow.skipped:
        found.append(
            f"The run skipped {skipped} sample(s); the policy's allow.skipped is "
            f"{policy.allow.skipped}."
        )
    return found
