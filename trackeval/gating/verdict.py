"""The gate: a policy's checks, and the one verdict that follows from them."""

from trackeval.config.policy import Policy
from trackeval.errors import UsageError
from trackeval.gating.checks import SEVERITY, run_check
from trackeval.gating.comparison import Levels
from trackeval.gating.concerns import find_concerns
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import CheckResult, GateResult
from trackeval.gating.pairing import NoBaseline, Pair
from trackeval.runs.sweep_size import sweep_size
from trackeval.summary.groups import group_column, likely_group
from trackeval.summary.slices import slice_column

_CANNOT_BLOCK = (
    "No check could have blocked any model: on so few samples not even the worst would be proven "
    "to fail. Add a check on the whole data, or slice by a column with fewer values."
)


def require_absolute_check(policy: Policy, why: str) -> None:
    if not any(check.margin is None and check.level == "block" for check in policy.checks):
        raise UsageError(
            f"{why} With no baseline, a blocking `min` or `max` check must decide, and the "
            "policy has none. Add one, such as {metric: accuracy, min: 0.8}."
        )


def decide(policy: Policy, candidate: LoadedRun, baseline: Pair | NoBaseline) -> GateResult:
    """Without a pair, the checks against the baseline are skipped."""
    paired = baseline.grouped_by(policy.group) if isinstance(baseline, Pair) else None
    if policy.group and not paired:
        group_column(policy.group, candidate.records)
    swept = sweep_size(candidate.path)
    candidates = swept if policy.candidates == "auto" else policy.candidates
    levels = Levels.of(policy.confidence, candidates)
    checks = [run_check(check, levels, candidate, paired) for check in policy.checks]
    objections = _objections(policy, candidate)
    if isinstance(baseline, NoBaseline):
        objections += baseline.objections
    verdicts = [check.verdict for check in checks if check.blocking]
    verdicts.append("fail" if objections else "pass")
    if _could_block_nothing(checks):
        verdicts.append("inconclusive")
        objections.append(_CANNOT_BLOCK)
    notes = baseline.notes()
    if paired and policy.needs_baseline:
        notes += _selection_notes(policy, candidates, swept) + _group_notes(paired)
    return GateResult(
        verdict=min(verdicts, key=SEVERITY.__getitem__),
        checks=checks,
        objections=objections,
        concerns=_concerns(policy, paired) if paired else [],
        confidence=policy.confidence,
        candidates=candidates,
        group=paired.group_name if paired else None,
        candidate=candidate.describe(),
        baseline=paired.baseline.describe() if paired else None,
        differences=paired.differences() if paired else [],
        notes=notes,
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


def _could_block_nothing(checks: list[CheckResult]) -> bool:
    """A check that only blocks on a proven failure says nothing where none could be proven."""
    deciding = [check for check in checks if check.level == "block"]
    return any(check.verdict == "inconclusive" for check in deciding) and all(
        check.could_fail is False for check in deciding
    )


def _concerns(policy: Policy, paired: Pair) -> list[str]:
    names = [check.slice for check in policy.checks if isinstance(check.slice, str)]
    columns = {name: slice_column(name, paired.candidate.records) for name in names}
    return find_concerns(paired, policy.confidence, columns)


def _selection_notes(policy: Policy, candidates: int, swept: int) -> list[str]:
    notes = []
    if candidates > 1:
        notes.append(f"The bounds allow for the choice among {candidates:,} candidates.")
    if swept > 1 and "candidates" not in policy.model_fields_set:
        notes.append(
            f"The run is one of a sweep of {swept:,}. If it was chosen for its score on this data, "
            "it passes too easily: add `candidates: auto` to the policy."
        )
    elif policy.candidates != "auto" and swept > candidates:
        notes.append(f"The policy has `candidates: {candidates}`, but the sweep tried {swept:,}.")
    return notes


def _group_notes(paired: Pair) -> list[str]:
    notes, records, sampling = [], paired.candidate.records, paired.sampling
    if sampling.count and paired.group_name:
        notes.append(f"The samples count as {sampling.count:,} groups, by {paired.group_name}.")
    elif sampling.count:
        copies = records.rows - sampling.count
        notes.append(f"{copies:,} sample(s) are duplicates of others, and form groups with them.")
    if found := likely_group(records, paired.improvements, sampling):
        name, effect = found
        notes.append(
            f"{name} looks like a group: the differences are correlated within it, so the bounds "
            f"may be {effect**0.5:.1f} times too narrow. If its rows belong together, add "
            f"`group: {name}` to the policy."
        )
    return notes
