"""How an equally good model would fare against a run, for setting a policy's margins.

With one run, an equal model is made from its records: some samples take another sample's result.
With several, they are real ones. The gate's own code bounds each pair, and many more are then drawn
from what those show.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from trackeval.config.policy import Check
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.scopes import scopes_of
from trackeval.runs.records import Records
from trackeval.stats.intervals import interval, is_binary
from trackeval.stats.metric import SHARE, Floats, Metric
from trackeval.stats.paired import Difference, paired_difference
from trackeval.stats.sampling import Rows, Sampling
from trackeval.summary.slices import slices_of

CONFIDENCE = 0.95
ASSUMED_DISAGREEMENT = 0.1
DRAWS = 4000
_CHANGED = 0.5  # The share of samples on which two trainings are no more alike than two samples.
# Until runs show otherwise, a seed moves a score as the choice of 4,000 samples does, and a
# class's score p by this share of p (1 - p). That belief counts as two runs.
_SEED, _SEED_OF_CLASS, _BELIEF = 0.016, 0.4, 2
_MOST_RESAMPLED_CLASSES = 8


@dataclass(frozen=True)
class Trials:
    """Draws of equally good models. A gain is positive if the model is better."""

    gains: Floats
    needed: Floats
    """The margin that each would need to pass."""


class EqualModels:
    """Simulates models as good as a run. `seeds` are other trainings' records, in its order."""

    def __init__(
        self, run: LoadedRun, sampling: Sampling, seeds: Sequence[Records] = (), total: int = 0
    ) -> None:
        """`total` is the size of the whole data, if the run has only a random part of it."""
        assert run.scoring.headline is not None
        self.run, self.metric, self._sampling = run, run.scoring.headline, sampling
        self._seeds, self._random = seeds, np.random.default_rng(run.records.rows)
        self.total = max(total, run.records.rows)
        self.values = np.array([self.metric(each) for each in (run.records, *seeds)])
        low, high = interval(self.metric, run.records, self.values[0]) or (0, 0)
        self.deviation = (high - low) / (2 * 1.96) * math.sqrt(run.records.rows)
        """The standard deviation of a sample's score, or its equivalent if there is no mean."""
        count = 12 if self.metric.per_sample else 4
        self._others = seeds[:count] or [self._made_equal() for _ in range(count)]

    def overall(self) -> Trials | None:
        """Draw equal models' results on the whole data, or None if the metric has no bounds."""
        found = [self._difference(self.metric, other, None) for other in self._others]
        scale = self._scale(found)
        widths = scale * np.array([self._width(each, CONFIDENCE, -1) for each in found])
        if self.metric.bounds == SHARE:  # Even a score of 0 is no surer than one sample's share.
            widths = np.maximum(widths, 1 / self.total)
        error = scale * math.sqrt(np.mean([each.error**2 for each in found]))
        if not (np.isfinite(widths).all() and math.isfinite(error) and widths.any()):
            return None
        believed, extra = error**2 + 2 * (_SEED * self.deviation) ** 2, len(self._seeds)
        if extra:
            seen = 2 * self.values.var(ddof=1)
            variance = max(error**2, (_BELIEF * believed + extra * seen) / (_BELIEF + extra))
            # Student's t, since few runs tell their spread only roughly.
            gains = math.sqrt(variance) * self._random.standard_t(2 * _BELIEF + extra, DRAWS)
        else:
            gains = self._random.normal(0, math.sqrt(believed), DRAWS)
        return Trials(gains, self._random.choice(widths, DRAWS) - gains)

    def classes(self, check: Check) -> tuple[Floats, float, float] | None:
        """Try a check on each class, which blocks on a proven fall.

        Return the margin that each draw would need, the one that a usual class could pass, and how
        far past the margin such a class must fall for that to be proven nine times in ten.
        """
        scopes = scopes_of(check, self.run)
        strict, count = 1 - (1 - CONFIDENCE) / len(scopes), len(scopes)
        if not scopes[0].metric.per_sample:
            scopes = scopes[:: math.ceil(count / _MOST_RESAMPLED_CLASSES)]
        rows = []
        for scope in scopes:
            found = self._difference(scope.metric, self._others[0], scope.rows)
            runs = (
                _rows(scope.metric, run, scope.rows) for run in (self.run.records, *self._seeds)
            )
            values, scale = np.array(list(map(scope.metric, runs))), self._scale([found])
            widths = self._width(found, strict, 1), self._width(found, CONFIDENCE, -1)
            rows.append([*(scale * x for x in (*widths, found.error)), _seed_variance(values)])
        usable = np.array(rows)[np.isfinite(rows).all(1)]
        if count < 2 or not len(usable):
            return None
        upper, lower, error, seeds = usable[np.arange(count) % len(usable)].T
        needed = np.full(DRAWS, -np.inf)
        for width, spread in zip(upper, np.sqrt(error**2 + 2 * seeds), strict=True):
            needed = np.maximum(needed, self._random.normal(0, spread, DRAWS) - width)
        usual, proven = (np.median(x + NormalDist().inv_cdf(0.9) * error) for x in (lower, upper))
        return needed, float(usual), float(proven)

    def _difference(self, metric: Metric, other: Records, rows: Rows | None) -> Difference:
        old, new = (_rows(metric, side, rows) for side in (other, self.run.records))
        return paired_difference(metric, old, new, self._sampling.subset(rows))

    def _width(self, found: Difference, confidence: float, side: int) -> float:
        """Return the distance from the gain to its upper bound, or its lower if `side` is -1."""
        is_above = (side > 0) == self.metric.higher_is_better
        return abs(found.bounds(confidence)[is_above] - found.value)

    def _scale(self, found: Sequence[Difference]) -> float:
        """Return the factor that scales an error from this part of the data to the whole."""
        growth, effect = self.total / self.run.records.rows, np.mean([x.effect for x in found])
        return math.sqrt((1 + (effect - 1) * growth) / effect / growth)

    def _made_equal(self) -> Records:
        records, changed = self.run.records, _CHANGED
        if self.metric.per_sample and is_binary(self.metric, values := self.metric.values(records)):
            changed = max(changed, ASSUMED_DISAGREEMENT / max(2 * values.var(), 1e-9))
        sampling, own = self._sampling, np.arange(records.rows)
        if sampling.groups is not None and sampling.largest_effect >= 2:
            # A whole group takes the results of another, since its rows change together.
            groups = sampling.groups
            pools = groups[self._random.integers(records.rows, size=sampling.count)][groups]
            changes = (self._random.random(len(sampling.sizes)) < changed)[groups]
        else:
            groups = pools = self._classes()
            changes = self._random.random(records.rows) < changed
        donors = np.where(changes, _drawn_from(groups, pools, self._random), own)
        return Records(Records(records.taken(donors)).replaced({"id": records.column("id")}))

    def _classes(self) -> Rows:
        classes, column = np.zeros(self.run.records.rows, np.intp), self.run.scoring.group_column
        for number, rows in enumerate(
            slices_of(self.run.records, column).values() if column else ()
        ):
            classes[rows] = number
        return classes


def _drawn_from(groups: Rows, pools: Rows, random: Generator) -> Rows:
    """Draw for each row a random row from the group that `pools` names for it."""
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(groups, kind="stable")[starts[pools] + random.integers(sizes[pools])]


def _rows(metric: Metric, records: Records, rows: Rows | None) -> Records:
    names = list(dict.fromkeys(["id", *metric.columns]))
    return records if rows is None else Records(records.taken(rows, names))


def _seed_variance(values: Floats) -> float:
    """Estimate how much one class's score varies between trainings.

    It combines the prior belief with the runs' own values. Those are weighted by 1.5, since the
    class that matters is the one that moves most.
    """
    share, extra = float(values.mean()), len(values) - 1
    believed = (_SEED_OF_CLASS * share * (1 - share)) ** 2
    seen = float(values.var(ddof=1)) if extra else 0.0
    return max(believed / 4, (_BELIEF * believed + 1.5 * extra * seen) / (_BELIEF + extra))
