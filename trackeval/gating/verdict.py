"""The gate: a policy's checks on each set, and the one verdict that follows from them."""

from collections.abc import Mapping

from trackeval.config.policy import NO_GROUP, Check, Policy
from trackeval.data.delimited import header_key
from trackeval.errors import UsageError, listing
from trackeval.gating.checks import SEVERITY, as_result, failed, run_check
from trackeval.gating.comparison import Levels
from trackeval.gating.concerns import find_concerns
from trackeval.gating.doubts import find_doubts
from trackeval.gating.limits import check_limits
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.new_classes import new_class_floors
from trackeval.gating.notes import group_notes, selection_notes, tail_notes
from trackeval.gating.outcomes import CheckResult, GateResult
from trackeval.gating.pairing import NoBaseline, Pair, Pairs, baseline_of, only_pairs
from trackeval.gating.precision import precision_doubts
from trackeval.gating.scopes import naming_the_set
from trackeval.predict.doubts import Doubt
from trackeval.runs.sweep_size import sweep_size
from trackeval.summary.groups import group_column, has_column
from trackeval.summary.slices import slice_column

_CANNOT_BLOCK = (
    "No check could have blocked any model: on so few samples not even the worst would be proven "
    "to fail. Add a check on the whole data, or slice by a column with fewer values."
)


def check_policy(policy: Policy, candidate: LoadedSuite) -> None:
    """Refuse a policy whose limits do not fit the metrics of every set. It needs no baseline."""
    for run in candidate.runs.values():
        check_limits(policy, run.manifest, run)


def require_absolute_check(policy: Policy, candidate: LoadedSuite, why: str) -> None:
    """Refuse a policy that could not block without a baseline. `why` says why there is none."""
    if any(not check.needs_baseline and check.level == "block" for check in policy.checks):
        return
    run = candidate.first
    name = run.leading_metric
    where = f"set: {run.manifest.set_name}, " if candidate.is_suite else ""
    key = "min" if run.higher_is_better(name) else "max"
    raise UsageError(
        f"{why} With no baseline, a blocking `min` or `max` check must decide, and the policy has "
        f"none. Add one, such as {{metric: {name}, {where}{key}: LIMIT}}, with the worst score "
        "that you would ship."
    )


def decide(policy: Policy, candidate: LoadedSuite, baselines: Pairs) -> GateResult:
    """Run the policy's checks and reach a verdict. Those that lack a baseline are skipped."""
    check_policy(policy, candidate)
    pairs = grouped_pairs(policy, candidate, baselines)
    groupings = {
        name: [paired, *(paired.regrouped if policy.needs_baseline else ())]
        for name, paired in pairs.items()
    }
    swept = max(sweep_size(run.path) for run in candidate.runs.values())
    refused = max((paired.refused for paired in pairs.values()), default=0)
    candidates = policy.count_candidates(swept, refused)
    levels = Levels.of(policy.confidence, candidates)
    floors = {
        name: new_class_floors(policy.checks_on(name), candidate.runs[name], paired)
        for name, paired in pairs.items()
    }
    checks = [
        each
        for check in (*policy.checks, *(floor for own, _ in floors.values() for floor in own))
        for each in _results(policy, check, levels, candidate, groupings)
    ]
    objections = candidate.told(
        {name: _objections(policy, run, baselines[name]) for name, run in candidate.runs.items()}
    )
    verdicts = [check.verdict for check in checks if check.blocking]
    verdicts.append("fail" if objections else "pass")
    if _could_block_nothing(checks):
        verdicts.append("inconclusive")
        objections.append(_CANNOT_BLOCK)
    notes = candidate.told({name: baseline.notes() for name, baseline in baselines.items()})
    if pairs and policy.needs_baseline:
        notes += selection_notes(candidates, swept, refused) + tail_notes(checks)
        notes += candidate.told({name: group_notes(*each) for name, each in groupings.items()})
    first = next(iter(pairs.values()), None)
    result = GateResult(
        verdict=min(verdicts, key=SEVERITY.__getitem__),
        doubts=[],
        checks=checks,
        objections=objections,
        concerns=candidate.told({n: _concerns(policy, n, pair) for n, pair in pairs.items()}),
        confidence=policy.confidence,
        candidates=candidates,
        group=next(
            filter(None, (paired.group_name for each in groupings.values() for paired in each)),
            None,
        ),
        candidate=candidate.reference,
        baseline=baseline_of(candidate, first) if first else None,
        differences=first.differences() if first else [],
        notes=notes,
        data=candidate.data_in_words(),
    )
    doubts = {
        name: _doubts(policy, name, run, pairs.get(name), checks)
        for name, run in candidate.runs.items()
    }
    for name, (_, unchecked) in floors.items():
        doubts[name] += unchecked
    result.add_doubts(candidate.doubted(doubts), policy.allow.doubts)
    return result


def grouped_pairs(policy: Policy, candidate: LoadedSuite, baselines: Pairs) -> dict[SetName, Pair]:
    """Apply the policy's `group` to each set that has the column. At least one must have it."""
    pairs = only_pairs(baselines)
    if not policy.group:
        return pairs
    if policy.group == NO_GROUP:
        return {name: paired.grouped_by(NO_GROUP) for name, paired in pairs.items()}
    columns = {
        name: [*run.records, *(pairs[name].aligned if name in pairs else ())]
        for name, run in candidate.runs.items()
    }
    group_column(policy.group, [column for each in columns.values() for column in each])
    return {
        name: paired.grouped_by(policy.group) if has_column(policy.group, columns[name]) else paired
        for name, paired in pairs.items()
    }


def _doubts(
    policy: Policy, name: SetName, run: LoadedRun, paired: Pair | None, results: list[CheckResult]
) -> list[Doubt]:
    """Collect one set's doubts. A baseline that no check on that set looks at has no say."""
    checks = policy.checks_on(name)
    if paired is None or not any(check.needs_baseline for check in checks):
        return find_doubts(run, None, checks)
    own = [each for each in results if each.set in (None, name)]
    return [*find_doubts(run, paired, checks), *precision_doubts(paired, own)]


def _results(
    policy: Policy,
    check: Check,
    levels: Levels,
    candidate: LoadedSuite,
    groupings: Mapping[SetName, list[Pair]],
) -> list[CheckResult]:
    if check.set and check.set not in candidate.runs:
        has = f"has only {listing(candidate.runs)}" if candidate.is_suite else "is no suite"
        result = as_result(check, check.metric, failed(f"the set is missing: the run {has}"))
        return [result.model_copy(update={"blocking": True})]
    results = []
    for name in [check.set] if check.set else candidate.runs:
        ways = _ways(check, groupings.get(name, []))
        run, others = candidate.runs[name], policy.checks_on(name)
        with naming_the_set(check, run.manifest):
            each = [run_check(check, levels, run, paired, others) for paired in ways]
        results.append(min(reversed(each), key=lambda result: SEVERITY[result.verdict]))
        if candidate.is_suite:
            results[-1].set = name
    return results


def _ways(check: Check, groupings: list[Pair]) -> list[Pair | None]:
    """List the groupings and holders to run a check with. The worst result will count.

    A column that the check slices by is no grouping, since each slice would be a single group.
    """
    if not groupings:
        return [None]
    paired, *regrouped = groupings
    if check.against == "best":
        regrouped += [way for each in paired.other_holders for way in (each, *each.regrouped)]
    sliced = {header_key(name) for name in (*check.each_column, *check.named_slice)}
    others = (each for each in regrouped if header_key(each.group or "") not in sliced)
    return [paired, *others] if check.has_margin and not check.searches else [paired]


def _objections(policy: Policy, candidate: LoadedRun, baseline: Pair | NoBaseline) -> list[str]:
    found = []
    if candidate.manifest.status == "partial" and not policy.allow.partial:
        found.append("The run scored only a sample of the data; the policy's allow.partial is off.")
    if (skipped := len(candidate.summary.skipped)) > policy.allow.skipped:
        found.append(
            f"The run skipped {skipped} sample(s); the policy's allow.skipped is "
            f"{policy.allow.skipped}."
        )
    return [*found, *(baseline.objections if isinstance(baseline, NoBaseline) else ())]


def _could_block_nothing(checks: list[CheckResult]) -> bool:
    """Tell whether no blocking check could have failed any model on so few samples."""
    deciding = [check for check in checks if check.level == "block"]
    is_open = any(check.verdict == "inconclusive" or check.searched == 0 for check in deciding)
    return is_open and all(check.could_fail is False for check in deciding)


def _concerns(policy: Policy, set_name: SetName, paired: Pair) -> list[str]:
    names = [name for check in policy.checks_on(set_name) for name in check.each_column]
    columns = {name: slice_column(name, paired.candidate.records) for name in names}
    return find_concerns(paired, policy.confidence, columns)
