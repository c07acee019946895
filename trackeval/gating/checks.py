"""Running one check of a policy. If something that it needs is missing, it fails."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from trackeval.config.policy import AGREEMENT, BROKEN, RESOURCES, Check
from trackeval.errors import UsageError
from trackeval.gating.comparison import Levels, agreement_of, difference_by_name
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.margins import ROUNDING, against_margin, could_fail, has_collapsed
from trackeval.gating.outcomes import CheckResult, Finding
from trackeval.gating.pairing import Pair
from trackeval.gating.scopes import OTHER_METRICS, MissingError, Scope, is_of_pairs, scopes_of
from trackeval.gating.search_check import search_finding
from trackeval.predict.errors import blamed_on
from trackeval.stats.latency import LATENCIES
from trackeval.stats.metric import Columns, Metric, MetricOnRows, finite
from trackeval.stats.paired import paired_difference
from trackeval.stats.sampling import INDEPENDENT, Rows
from trackeval.summary.custom_metrics import check_weighting
from trackeval.summary.scoring import find_metric
from trackeval.usercode.references import is_code_reference
from trackeval.utils.numbers import number

SEVERITY = {"fail": 0, "inconclusive": 1, "pass": 2, "skipped": 3}
_ALWAYS_THERE = dict.fromkeys(("candidate", "baseline", "difference", "interval"))
_NO_BASELINE = "no baseline"
_NOT_TIMED = (
    "times from different occasions do not compare; with --reevaluate the two models are timed in "
    "turns on this machine"
)
_CANNOT_BE_TIMED = "one of the runs has no weights to time; write `max` in place of the margin"


def run_check(
    check: Check,
    levels: Levels,
    candidate: LoadedRun,
    paired: Pair | None,
    others: Sequence[Check] = (),
) -> CheckResult:
    """Run one check. `others` are all the checks that the policy makes on this run."""
    name = check.metric
    if is_code_reference(name):
        name = find_metric(candidate.scoring, name).name
    with blamed_on(f"The check on {name}"):
        try:
            if check.searches:
                finding = _search(check, levels, candidate, paired, others)
            else:
                finding = _find(check, levels, candidate, paired if check.needs_baseline else None)
        except MissingError as error:
            finding = failed(str(error))
    return as_result(check, name, finding)


def as_result(check: Check, name: str, finding: Finding) -> CheckResult:
    """Join a check's rule with its finding, and decide whether that blocks."""
    stated = check.model_dump(exclude_defaults=True, exclude={"inconclusive", "method", "level"})
    blocks = {"fail": check.level == "block", "inconclusive": check.blocks_if_inconclusive}
    fields: dict[str, Any] = stated | {"metric": name} | _ALWAYS_THERE | finding.to_dict()
    blocking = blocks.get(finding.verdict, False)
    fields |= {"is_unbounded": finding.is_unbounded}
    return CheckResult(rule=check.rule(), blocking=blocking, level=check.level, **fields)


def failed(reason: str) -> Finding:
    return Finding(verdict="fail", reason=reason)


def _find(check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None) -> Finding:
    """Answer a check in the way that suits its kind of metric."""
    definition = candidate.manifest.own_metrics.get(check.metric)
    if check.metric in RESOURCES:
        return _against_limits(check, _resource(check.metric, candidate))
    if check.metric in LATENCIES and not definition:
        return _latency(check, levels, candidate, paired)
    if paired and paired.new_classes:
        if (known := _on_known_classes(check, candidate, paired)) is None:
            return Finding(verdict="skipped", reason="the baseline does not know the class")
        check, candidate = known, paired.candidate
    if definition and not definition.stored and not check.slice:
        return _without_code(check, levels, candidate, paired)
    scopes = scopes_of(check, candidate)
    if is_of_pairs(check, candidate):
        findings = [_of_pair(check, scope.rows, paired) for scope in scopes]
    else:
        levels = levels.among(len(scopes))
        _check_usable(check, scopes[0].metric, candidate, paired)
        findings = [_test(check, s, len(scopes), levels, candidate, paired) for s in scopes]
    if scopes[0].value is None:
        return findings[0]
    for finding, scope in zip(findings, scopes, strict=True):
        finding.value = scope.value
    return _worst_of(findings, check)


def _on_known_classes(check: Check, whole: LoadedRun, paired: Pair) -> Check | None:
    """Return the check without the new classes, or None if it is only about them."""
    scopes_of(check, whole)  # A class or a slice that the whole run lacks fails the check.
    if isinstance(check.per_class, list):
        named = partial(whole.scoring.class_named, records=whole.records)
        if not (known := [n for n in check.per_class if named(n) not in paired.new_classes]):
            return None
        check = check.on_classes(known)
    try:
        scopes_of(check, paired.candidate)
    except MissingError:
        return None
    return check


def _search(
    check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None, others: Sequence[Check]
) -> Finding:
    if check.metric in OTHER_METRICS and check.metric not in candidate.summary.metrics:
        raise UsageError(f"{check.metric} takes no `slice: auto`. Name a metric of the task.")
    metric = find_metric((paired.candidate if paired else candidate).scoring, check.metric)
    _check_usable(check, metric, candidate, paired)
    if paired is None:
        return Finding(verdict="skipped", reason=_NO_BASELINE)
    return search_finding(check, metric, levels, paired, others)


def _check_usable(check: Check, metric: Metric, candidate: LoadedRun, paired: Pair | None) -> None:
    sides = {"candidate": candidate.records} | ({"baseline": paired.aligned} if paired else {})
    for side, records in sides.items():
        if not metric.applies_to(records):
            raise MissingError(f"the {side}'s records lack what {metric.name} needs")
    if is_code_reference(check.metric):
        check_weighting(metric, candidate.records)


def _test(
    check: Check,
    scope: Scope,
    among: int,
    levels: Levels,
    candidate: LoadedRun,
    paired: Pair | None,
) -> Finding:
    """Answer a check on one scope, which is one `among` so many."""
    metric, rows = scope.metric, scope.rows
    rival = paired.best(metric, rows) if paired and check.against == "best" else paired
    sides: list[Columns] = [candidate.records, *([rival.aligned] if rival else [])]
    if isinstance(metric, MetricOnRows):
        bearing = metric.rows(*sides)
        metric, rows = metric.inner, bearing if rows is None else np.intersect1d(rows, bearing)
    new, *old = (side if rows is None else metric.subset(side, rows) for side in sides)
    if paired and rival and check.has_margin:
        sampling = paired.sampling.subset(rows)
        found = paired_difference(metric, old[0], new, sampling)
        finding = against_margin(check, found, metric.higher_is_better, levels, sampling)
        is_open = scope.is_class and finding.verdict == "inconclusive"
        if is_open and has_collapsed(check, metric, old[0], found, among):
            finding.verdict, finding.margin_that_would_pass = "fail", None
            finding.reason = f"it fell from {number(found.baseline)} to 0"
        finding.is_unbounded = check.method == "paired" and math.isinf(metric.width)
        if check.against == "best":
            finding.best = rival.baseline.name
        if check.level == "block" and not check.blocks_if_inconclusive:
            finding.could_fail = could_fail(check, metric, old[0], found, levels, sampling)
    else:
        finding = _alone(check, metric(new))
    finding.samples, finding.higher_is_better = len(new[metric.columns[0]]), metric.higher_is_better
    return finding


def _of_pair(check: Check, rows: Rows | None, paired: Pair | None) -> Finding:
    """Check a measure that takes both runs, such as their agreement."""
    if check.has_margin or check.per_class:
        limit = "min" if check.metric == AGREEMENT else "max"
        raise UsageError(
            f"`{check.metric}` is measured against the baseline, and takes only `{limit}`."
        )
    if paired is None:
        return Finding(verdict="skipped", reason=_NO_BASELINE)
    if check.metric == BROKEN:
        if not paired.ranks_samples:
            return failed("no metric gives a sample a score of its own, so none counts as broken")
        finding = _broken(check, rows, paired)
    elif (value := agreement_of(paired, rows).get(check.metric)) is None:
        return failed(f"the runs' records lack what {check.metric} needs")
    else:
        finding = _against_limits(check, value)
    finding.samples = paired.candidate.records.rows if rows is None else len(rows)
    finding.higher_is_better = OTHER_METRICS[check.metric].higher_is_better
    return finding


def _broken(check: Check, rows: Rows | None, paired: Pair) -> Finding:
    """Check the number of samples on which the candidate scores worse than the baseline."""
    broken = np.flatnonzero(paired.improvements < 0)
    broken = broken if rows is None else np.intersect1d(broken, rows)
    finding = _against_limits(check, len(broken))
    finding.examples = paired.candidate.records.taken(broken[:5], ["id"])["id"].to_pylist()
    return finding


def _latency(check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None) -> Finding:
    if check.slice or check.per_class or check.against == "best":
        raise UsageError(f"{check.metric} takes no slice, per_class or `against: best`.")
    measured = candidate.summary.metrics.get(check.metric)
    if not check.has_margin and measured is None:
        return failed("the run was not timed; set evaluate.latency")
    if paired is None:
        finding = _alone(check, measured)
    elif not isinstance(paired.timings, tuple):
        can_be_timed = paired.baseline.may_have_weights and candidate.may_have_weights
        why = paired.timings or (_NOT_TIMED if can_be_timed else _CANNOT_BE_TIMED)
        finding = Finding(verdict="inconclusive", candidate=measured, reason=why)
    else:
        old, new = ({"ms": times} for times in paired.timings)
        found = paired_difference(LATENCIES[check.metric], old, new)
        finding = against_margin(check, found, False, levels, INDEPENDENT)
        finding.samples_needed = None
    finding.higher_is_better = False
    return finding


def _without_code(
    check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None
) -> Finding:
    """Check a custom metric that is not a mean, by its stored value and bootstrap draws."""
    name = check.metric
    if check.per_class:
        raise UsageError(f"{name} is a custom metric, which has no value for each class.")
    if paired is None or not check.has_margin:
        return _alone(check, candidate.summary.metrics.get(name))
    higher, rival = candidate.higher_is_better(name), paired
    if check.against == "best":
        scores = [(each.baseline.summary.metrics.get(name), each) for each in paired.holders]
        known = [(value if higher else -value, each) for value, each in scores if value is not None]
        rival = max(known, key=lambda entry: entry[0], default=(0, paired))[1]
    found = difference_by_name(name, rival)
    if found is None or (found.method == "none" and check.method != "point"):
        raise UsageError(f"{name} is not a mean, so it needs its code. Name it as file.py:name.")
    finding = against_margin(check, found, higher, levels, paired.sampling)
    if check.against == "best":
        finding.best = rival.baseline.name
    return finding


def _alone(check: Check, value: float | None) -> Finding:
    """Answer a check from the candidate's value alone, which skips a margin."""
    if not check.has_margin:
        return _against_limits(check, value)
    return Finding(verdict="skipped", candidate=value and finite(value), reason=_NO_BASELINE)


def _against_limits(check: Check, value: float | None) -> Finding:
    if value is None or not math.isfinite(value):
        return failed(f"the run has no finite value of {check.metric}")
    high_enough = check.min is None or value >= check.min - ROUNDING
    low_enough = check.max is None or value <= check.max + ROUNDING
    return Finding(verdict="pass" if high_enough and low_enough else "fail", candidate=value)


def _resource(name: str, candidate: LoadedRun) -> float | None:
    model = candidate.manifest.model
    return {
        "parameters": model.parameters,
        "model_size_mb": model.bytes and model.bytes / 1e6,
        "throughput": candidate.summary.throughput,
    }[name]


def _worst_of(each: list[Finding], check: Check) -> Finding:
    def order(finding: Finding) -> tuple[int, float]:
        if check.has_margin:
            closeness = (finding.difference or 0) * finding.sign
        else:
            closeness = (finding.candidate or 0) * (1 if check.max is None else -1)
        return SEVERITY[finding.verdict], closeness

    if all(finding.verdict == "skipped" for finding in each):
        return Finding(verdict="skipped", reason=each[0].reason)
    worst = min(each, key=order).model_copy(update={"values": each})
    if worst.margin_that_would_pass is not None:
        margins = (finding.margin_that_would_pass for finding in each)
        worst.margin_that_would_pass = max(x for x in margins if x is not None)
    if worst.could_fail is not None:
        worst.could_fail = any(finding.could_fail for finding in each)
    return worst
