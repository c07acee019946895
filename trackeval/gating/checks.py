"""One check of a policy, on a candidate and perhaps its baseline. Whatever is missing fails."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.config.policy import RESOURCES, Check
from trackeval.errors import UsageError, listing
from trackeval.gating.comparison import as_change, difference_by_name, higher_is_better
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import CheckResult, Finding
from trackeval.gating.pairing import Pair
from trackeval.stats.metric import SHARE, Metric, finite
from trackeval.stats.paired import Difference, paired_difference
from trackeval.summary.custom_metrics import check_weighting
from trackeval.summary.scoring import find_metric
from trackeval.summary.slices import slice_column, slices_of
from trackeval.utils.files import natural_key
from trackeval.utils.usercode import blamed_on, is_code_reference

SEVERITY = {"fail": 0, "inconclusive": 1, "pass": 2, "skipped": 3}
_ROUNDING = 1e-12  # So that 0.895 - 0.9 counts as a drop of exactly 0.005.
_ALWAYS_THERE = dict.fromkeys(("candidate", "baseline", "difference", "interval"))
_Rows = NDArray[np.intp] | None


def run_check(
    check: Check, confidence: float, candidate: LoadedRun, paired: Pair | None
) -> CheckResult:
    stated = check.model_dump(exclude_none=True, exclude={"inconclusive", "method"})
    if is_code_reference(check.metric):
        stated["metric"] = find_metric(candidate.scoring, check.metric).name
    with blamed_on(f"The check on {stated['metric']}"):
        finding = _find(check, confidence, candidate, paired)
    blocks = {"fail": check.level == "block", "inconclusive": check.blocks_if_inconclusive}
    fields: dict[str, Any] = stated | _ALWAYS_THERE | finding.to_dict()
    return CheckResult(rule=check.rule(), blocking=blocks.get(finding.verdict, False), **fields)


def _find(check: Check, confidence: float, candidate: LoadedRun, paired: Pair | None) -> Finding:
    if check.metric in RESOURCES:
        return _against_limits(check, _resource(check.metric, candidate))
    definition = candidate.manifest.own_metrics.get(check.metric)
    if definition and not definition.stored and not check.slice:
        return _without_code(check, confidence, candidate, paired)
    metric = find_metric(candidate.scoring, check.metric, also=RESOURCES)
    _check_scale(check, metric.name, metric.bounds)
    sides = {"candidate": candidate.records}
    if check.margin is not None and paired:
        sides["baseline"] = paired.aligned
    for side, records in sides.items():
        if not metric.applies_to(records):
            return _failed(f"the {side}'s records lack what {metric.name} needs")
    if is_code_reference(check.metric):
        check_weighting(metric, candidate.records)

    def on(rows: _Rows, values: int = 1) -> Finding:
        new, *old = (each if rows is None else metric.subset(each, rows) for each in sides.values())
        if old:
            found = paired_difference(metric, old[0], new)
            finding = _against_margin(check, found, metric.higher_is_better, confidence, values)
        else:
            finding = _alone(check, metric(new))
        finding.samples, finding.higher_is_better = (
            len(new[metric.columns[0]]),
            metric.higher_is_better,
        )
        return finding

    if check.slice is None:
        return on(None)
    if isinstance(check.slice, dict):
        rows, problem = _named_rows(check.slice, candidate)
        return _failed(problem) if problem else on(rows)
    groups = slices_of(candidate.records, slice_column(check.slice, candidate.records))
    each = [
        on(groups[v], len(groups)).model_copy(update={"value": v})
        for v in sorted(groups, key=natural_key)
    ]
    return _worst_of(each, check, metric)


def _without_code(
    check: Check, confidence: float, candidate: LoadedRun, paired: Pair | None
) -> Finding:
    """A custom metric that is no mean, from its stored value and bootstrap draws."""
    name = check.metric
    if check.margin is not None:
        _check_scale(check, name, candidate.manifest.own_metrics[name].bounds)
    if check.margin is None or paired is None:
        return _alone(check, candidate.summary.metrics.get(name))
    found = difference_by_name(name, paired)
    if found is None or (found.method == "none" and check.method != "point"):
        raise UsageError(f"{name} is not a mean, so it needs its code. Name it as file.py:name.")
    return _against_margin(check, found, higher_is_better(name, candidate), confidence, 1)


def _alone(check: Check, value: float | None) -> Finding:
    if check.margin is None:
        return _against_limits(check, value)
    return Finding(verdict="skipped", candidate=value and finite(value), reason="no baseline")


def _against_margin(
    check: Check, found: Difference, higher: bool, confidence: float, values: int
) -> Finding:
    assert check.margin is not None
    finding = Finding(
        **as_change(found, confidence, higher).to_dict(), samples=found.samples, method=found.method
    )
    sign = 1 if higher else -1
    if not math.isfinite(found.value):
        finding.verdict, finding.reason = "fail", "the metric is undefined on these samples"
        return finding
    if check.method == "point":
        finding.verdict = "pass" if sign * found.value >= -check.margin - _ROUNDING else "fail"
        finding.interval, finding.method = None, "point"
        return finding
    # Among many values, some would fail by chance alone, so failing takes more evidence.
    strict = 1 - (1 - confidence) / values
    lower = min(sign * bound for bound in found.bounds(confidence))
    upper = max(sign * bound for bound in found.bounds(strict))
    if lower > -check.margin:
        finding.verdict = "pass"
    elif upper < -check.margin:
        finding.verdict = "fail"
    elif not math.isfinite(lower):
        finding.verdict = "inconclusive"
        finding.reason = "too few samples of each class to bound this metric"
    else:
        finding.verdict, finding.margin_that_would_pass = (
            "inconclusive",
            round_up(-lower + _ROUNDING),
        )
        gain = sign * found.value
        distance = gain + check.margin
        width = gain - lower if distance > 0 else upper - gain
        finding.samples_needed = _samples_needed(found.samples, width, distance, confidence)
    return finding


def _samples_needed(samples: int, width: float, distance: float, confidence: float) -> int | None:
    """The width shrinks with the root of the count; aim to settle it four times in five."""
    z = NormalDist().inv_cdf(confidence)
    growth = (width * (z + NormalDist().inv_cdf(0.8)) / z / max(abs(distance), _ROUNDING)) ** 2
    return int(round_up(samples * growth)) if samples * growth < 1e9 else None


def round_up(value: float) -> float:
    """Round towards plus infinity, to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")


def _against_limits(check: Check, value: float | None) -> Finding:
    if value is None or not math.isfinite(value):
        return _failed(f"the run has no finite value of {check.metric}")
    high_enough = check.min is None or value >= check.min - _ROUNDING
    low_enough = check.max is None or value <= check.max + _ROUNDING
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


def _check_scale(check: Check, name: str, bounds: Sequence[float | None]) -> None:
    """`max_regression: 2` on a share, meant as two points, would pass every model."""
    limits = [x for x in (check.min, check.max) if x is not None]
    if tuple(bounds) == SHARE and (any(x > 1 for x in limits) or abs(check.margin or 0) >= 1):
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it is a share from 0 to 1. "
            "Write 0.02 for two points."
        )


def _named_rows(wanted: dict[str, str], candidate: LoadedRun) -> tuple[_Rows, str | None]:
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
    return min(each, key=order).model_copy(update={"values": each})
