"""One check of a policy, on a candidate and perhaps its baseline. Whatever is missing fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trackeval.config.policy import RESOURCES, Check
from trackeval.errors import UsageError, listing
from trackeval.gating.comparison import Levels, difference_by_name, higher_is_better
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.margins import ROUNDING, against_margin, could_fail
from trackeval.gating.outcomes import CheckResult, Finding
from trackeval.gating.pairing import Pair
from trackeval.stats.metric import SHARE, Columns, Metric, finite
from trackeval.stats.paired import paired_difference
from trackeval.stats.sampling import Rows
from trackeval.summary.custom_metrics import check_weighting
from trackeval.summary.scoring import find_metric
from trackeval.summary.slices import slice_column, slices_of
from trackeval.utils.files import natural_key
from trackeval.utils.usercode import blamed_on, is_code_reference

SEVERITY = {"fail": 0, "inconclusive": 1, "pass": 2, "skipped": 3}
_ALWAYS_THERE = dict.fromkeys(("candidate", "baseline", "difference", "interval"))


def run_check(
    check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None
) -> CheckResult:
    name = check.metric
    if is_code_reference(name):
        name = find_metric(candidate.scoring, name).name
    with blamed_on(f"The check on {name}"):
        return as_result(check, name, _find(check, levels, candidate, paired))


def as_result(check: Check, name: str, finding: Finding) -> CheckResult:
    stated = check.model_dump(exclude_none=True, exclude={"inconclusive", "method", "against"})
    stated |= {"against": "best"} if check.against == "best" else {}
    blocks = {"fail": check.level == "block", "inconclusive": check.blocks_if_inconclusive}
    fields: dict[str, Any] = stated | {"metric": name} | _ALWAYS_THERE | finding.to_dict()
    return CheckResult(rule=check.rule(), blocking=blocks.get(finding.verdict, False), **fields)


def _find(check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None) -> Finding:
    if check.metric in RESOURCES:
        return _against_limits(check, _resource(check.metric, candidate))
    if check.margin is None:
        paired = None
    definition = candidate.manifest.own_metrics.get(check.metric)
    if definition and not definition.stored and not check.slice:
        return _without_code(check, levels, candidate, paired)
    metric = _metric(check, candidate)
    check_scale(check, metric.name, metric.bounds)
    sides = {"candidate": candidate.records} | ({"baseline": paired.aligned} if paired else {})
    for side, records in sides.items():
        if not metric.applies_to(records):
            return _failed(f"the {side}'s records lack what {metric.name} needs")
    if is_code_reference(check.metric):
        check_weighting(metric, candidate.records)

    test = _Test(check, metric, candidate, paired)
    if check.slice is None:
        return test.on(None, levels)
    if isinstance(check.slice, dict):
        rows, problem = _named_rows(check.slice, candidate)
        return _failed(problem) if problem else test.on(rows, levels)
    slices = slices_of(candidate.records, slice_column(check.slice, candidate.records))
    each = [
        test.on(slices[value], levels.among(len(slices))).model_copy(update={"value": value})
        for value in sorted(slices, key=natural_key)
    ]
    return _worst_of(each, check, metric)


def _metric(check: Check, candidate: LoadedRun) -> Metric:
    names = [check.slice] if isinstance(check.slice, str) else check.slice or ()
    columns = [slice_column(name, candidate.records) for name in names]
    scoring = candidate.scoring
    return scoring.metric_within(check.metric, columns) or find_metric(
        scoring, check.metric, also=RESOURCES
    )


@dataclass(frozen=True)
class _Test:
    """A check whose metric both runs have, ready for any of their rows."""

    check: Check
    metric: Metric
    candidate: LoadedRun
    paired: Pair | None

    def on(self, rows: Rows | None, levels: Levels) -> Finding:
        check, metric = self.check, self.metric
        new = self._take(self.candidate.records, rows)
        if self.paired is None:
            finding = _alone(check, metric(new))
        else:
            rival = self.paired.best(metric, rows) if check.against == "best" else self.paired
            sampling = self.paired.sampling.subset(rows)
            old = self._take(rival.aligned, rows)
            found = paired_difference(metric, old, new, sampling)
            finding = against_margin(check, found, metric.higher_is_better, levels, sampling)
            if check.against == "best":
                finding.best = rival.baseline.name
            if check.level == "block" and not check.blocks_if_inconclusive:
                finding.could_fail = could_fail(check, metric, old, found, levels, sampling)
        finding.samples = len(new[metric.columns[0]])
        finding.higher_is_better = metric.higher_is_better
        return finding

    def _take(self, records: Columns, rows: Rows | None) -> Columns:
        return records if rows is None else self.metric.subset(records, rows)


def _without_code(
    check: Check, levels: Levels, candidate: LoadedRun, paired: Pair | None
) -> Finding:
    """A custom metric that is no mean, from its stored value and bootstrap draws."""
    name = check.metric
    if check.margin is not None:
        check_scale(check, name, candidate.manifest.own_metrics[name].bounds)
    if paired is None:
        return _alone(check, candidate.summary.metrics.get(name))
    higher, rival = higher_is_better(name, candidate), paired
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
    if check.margin is None:
        return _against_limits(check, value)
    return Finding(verdict="skipped", candidate=value and finite(value), reason="no baseline")


def _against_limits(check: Check, value: float | None) -> Finding:
    if value is None or not math.isfinite(value):
        return _failed(f"the run has no finite value of {check.metric}")
    high_enough = check.min is None or value >= check.min - ROUNDING
    low_enough = check.max is None or value <= check.max + ROUNDING
    return Finding(verdict="pass" if high_enough and low_enough else "fail", candidate=value)


def _failed(reason: str) -> Finding:
    return Finding(verdict="fail", reason=reason)


def _resource(name: str, candidate: LoadedRun) -> float | None:
    model = candidate.manifest.model
    return {
        "parameters": model.parameters,
        "model_size_mb": model.bytes and model.bytes / 1e6,
        "throughput": candidate.summary.throughput,
    }[name]


def check_scale(check: Check, name: str, bounds: Sequence[float | None]) -> None:
    """`max_regression: 2` on a share, meant as two points, would pass every model."""
    limits = [x for x in (check.min, check.max) if x is not None]
    if tuple(bounds) == SHARE and (any(x > 1 for x in limits) or abs(check.margin or 0) >= 1):
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it is a share from 0 to 1. "
            "Write 0.02 for two points."
        )


def _named_rows(wanted: dict[str, str], candidate: LoadedRun) -> tuple[Rows | None, str | None]:
    records, rows = candidate.records, np.arange(candidate.records.rows)
    for name, value in wanted.items():
        column = slice_column(name, records)
        found = candidate.scoring.slice_rows(records, column, value)
        rows = np.intersect1d(rows, found if found is not None else rows[:0], assume_unique=True)
        if not len(rows):
            values = listing(slices_of(records, column))
            return None, f"no sample has {name} = {value}; its values are {values}"
    return rows, None


def _worst_of(each: list[Finding], check: Check, metric: Metric) -> Finding:
    def order(finding: Finding) -> tuple[int, float]:
        if check.margin is None:
            closeness = (finding.candidate or 0) * (1 if check.max is None else -1)
        else:
            closeness = (finding.difference or 0) * (1 if metric.higher_is_better else -1)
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
