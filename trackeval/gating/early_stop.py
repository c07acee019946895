"""Telling from a random part of the data that the whole would fail a check."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from trackeval.config.policy import Check, Policy
from trackeval.gating.checks import as_result
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.margins import ROUNDING
from trackeval.gating.outcomes import Finding, GateResult, RunReference
from trackeval.gating.pairing import Pair
from trackeval.gating.scopes import OTHER_METRICS, naming_the_set
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.runs.suite import StoredSuite
from trackeval.stats.intervals import is_binary
from trackeval.stats.metric import Floats, Metric
from trackeval.stats.sampling import Rows
from trackeval.stats.sequential import MeanBelow
from trackeval.summary.scoring import find_metric
from trackeval.utils.credentials import mask
from trackeval.utils.numbers import number

ALPHA = 0.01
"""The chance of stopping a run that would not have failed."""
_LIMIT_WEIGHT = 0.1  # A limit's share of that, beside a margin's: a floor is rarely what is near.
_USUAL_DISAGREEMENT = 0.1  # Only speed depends on it.


@dataclass
class Watch:
    """A check that early stopping follows, as a limit on the mean of a value per sample."""

    position: int
    check: Check
    metric: Metric
    sign: int
    """1 if the check wants the metric high, and -1 if low."""
    limit: float
    """The limit on the metric, or on its change from the rival, multiplied by `sign`."""
    rival: Pair | None = None


class EarlyStop:
    """Stops a run once a check is sure to fail. `listed` has the ids of all its samples."""

    def __init__(
        self, listed: Records, watches: Sequence[Watch], confidence: float, alpha: float = ALPHA
    ) -> None:
        ids = map(mask, listed.column("id").to_pylist())  # Stored records have masked ones.
        self._position = {name: row for row, name in enumerate(ids)}
        weights = [1 if watch.rival else _LIMIT_WEIGHT for watch in watches]
        self._tests = [
            _SequentialTest(watch, listed.rows, confidence, alpha * weight / sum(weights))
            for watch, weight in zip(watches, weights, strict=True)
        ]
        self._seen = 0

    def __call__(self, records: Records) -> Stop | None:
        rows = [self._position.get(mask(name)) for name in records.column("id").to_pylist()]
        self._seen += len(rows)
        if None in rows:  # The data has changed since it was listed, which the gate will find.
            self._tests = []
        if self._seen >= len(self._position):
            return None
        for test in self._tests:
            if test.watch.metric.applies_to(records) and test.add(records, np.array(rows)):
                return test.stop(self._seen, len(self._position))
        return None


class _SequentialTest:
    """Tests after each batch whether one check would fail on the whole data.

    A paired check fails if the mean gain plus its bound's width is below the limit. That width is a
    root of the mean square. A root lies below its tangent, so the sum is at most the mean of one
    value for each sample, which can be tested.
    """

    def __init__(self, watch: Watch, size: int, confidence: float, alpha: float) -> None:
        self.watch, self._sums = watch, np.zeros(2)
        low, high = watch.metric.bounds
        self._old, self._squares, limit = np.zeros(size), np.zeros(size), watch.limit - ROUNDING
        most = max(watch.sign * low, watch.sign * high)
        if watch.rival:
            self._old, most = watch.metric.values(watch.rival.aligned), high - low
        if watch.rival and watch.check.method == "paired":
            z, effects = NormalDist().inv_cdf(confidence), _largest_effects(watch.rival)
            tangent = most * math.sqrt(_USUAL_DISAGREEMENT * effects.mean())
            self._squares = z / math.sqrt(size) * effects / (2 * tangent)
            limit -= z / math.sqrt(size) * tangent / 2
            if not is_binary(watch.metric, self._old):  # Gaffke's extra sample.
                limit -= (1 + z) * most * effects.mean() / size
        self._mean = MeanBelow(size, limit, most + self._squares.max() * most**2, alpha)

    def add(self, records: Records, rows: Rows) -> bool:
        new, old = self.watch.metric.values(records), self._old[rows]
        self._sums += new.sum(), old.sum()
        gains = self.watch.sign * (new - old)
        return self._mean.add(gains + self._squares[rows] * gains**2)

    def stop(self, seen: int, size: int) -> Stop:
        watch, (new, old) = self.watch, (self._sums / seen).tolist()
        rival = watch.rival and watch.rival.baseline
        against = f" against {number(old)} of {rival.name}" if rival else ""
        stop = Stop(
            reason=f"{watch.metric.name} is {number(new)}{against} on {seen:,} of {size:,} samples",
            check=watch.position,
            candidate=new,
        )
        if rival:
            stop.baseline, stop.against = old, rival.describe().to_dict()
        return stop


def _largest_effects(paired: Pair) -> Floats:
    """Return the most by which grouping can multiply each sample's share of the variance."""
    sampling, size = paired.sampling, paired.candidate.records.rows
    if sampling.groups is None:
        return np.ones(size)
    sizes = sampling.sizes[sampling.groups]
    return np.maximum(sizes / np.maximum(1 - sizes / size, 1 / size), sampling.largest_effect)


def can_follow(metric: Metric) -> bool:
    """Tell whether early stopping can follow a metric, which takes a mean with bounds."""
    return metric.per_sample is not None and math.isfinite(metric.width)


def watches_of(policy: Policy, listed: LoadedRun, paired: Pair | None) -> list[Watch]:
    """Choose the checks that can stop a run: blocking ones on a bounded mean of all the data.

    Of several on the same metric and baseline, only the strictest is kept.
    """
    found: dict[object, Watch] = {}
    for position, check in enumerate(policy.checks):
        needs_code = check.metric in listed.manifest.own_metrics and not (
            listed.scoring.known_metric(check.metric)
        )
        is_on_set = check.set in (None, listed.manifest.set_name)
        is_whole = is_on_set and not (check.slice or check.per_class)
        if check.level != "block" or not is_whole or check.metric in OTHER_METRICS or needs_code:
            continue
        with naming_the_set(check, listed.manifest):
            metric = find_metric(listed.scoring, check.metric, also=OTHER_METRICS)
        rivals = [each.aligned for each in paired.holders] if paired else []
        metric = listed.scoring.bounded_mean(metric.name, listed.records, rivals) or metric
        for watch in _watches(position, check, metric, paired) if can_follow(metric) else ():
            key = (metric.name, watch.sign, check.method, watch.rival and watch.rival.baseline.name)
            if key not in found or watch.limit > found[key].limit:
                found[key] = watch
    return list(found.values())


def _watches(position: int, check: Check, metric: Metric, paired: Pair | None) -> list[Watch]:
    if not check.has_margin:
        limits = ((1, check.min), (-1, check.max))
        return [Watch(position, check, metric, s, s * x) for s, x in limits if x is not None]
    if paired is None or not metric.applies_to(paired.aligned):
        return []
    rival = paired.best(metric) if check.against == "best" else paired
    limit = -check.margin(metric(rival.aligned))
    return [Watch(position, check, metric, metric.sign, limit, rival)]


def stopped_verdict(policy: Policy, stored: StoredSuite) -> GateResult:
    """Give the verdict on a run or a suite that this policy has stopped."""
    run = next(run for run in stored.runs if run.manifest.stopped)
    stop = run.manifest.stopped
    assert stop is not None
    failed = Finding(
        verdict="fail",
        candidate=stop.candidate,
        samples=run.samples,
        method="sequential",
        reason=f"stopped early, since the whole data would fail: {stop.reason}",
    )
    if stop.baseline is not None and stop.candidate is not None:
        failed.baseline, failed.difference = stop.baseline, stop.candidate - stop.baseline
    skipped = Finding(verdict="skipped", reason="the run was stopped")
    checks = [
        as_result(check, check.metric, failed if position == stop.check else skipped)
        for position, check in enumerate(policy.checks)
    ]
    if run.manifest.suite:
        checks[stop.check or 0].set = run.manifest.set_name
    return GateResult(
        verdict="fail",
        doubts=[],
        checks=checks,
        objections=[],
        concerns=[],
        confidence=policy.confidence,
        candidate=RunReference(
            id=stored.id, reference=stored.reference, model_digest=run.manifest.model.digest
        ),
        baseline=RunReference(**stop.against) if stop.against else None,
        differences=[],
        notes=["To score the rest, repeat the command with --resume and without --stop-early."],
    )
