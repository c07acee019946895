"""`compare`: paired differences, fixed and broken samples, and the slices that moved."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trackeval.config.policy import AGREEMENT, PROBABILITY_DIFFERENCE
from trackeval.errors import UsageError
from trackeval.gating.concerns import find_concerns
from trackeval.gating.doubts import find_doubts
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import Change, ComparisonResult, SliceChange
from trackeval.gating.pairing import Pair, baseline_of
from trackeval.stats.metric import finite
from trackeval.stats.paired import Difference, bootstrap_bounds, paired_difference, unbounded
from trackeval.stats.sampling import Rows
from trackeval.summary.custom_metrics import stored_mean
from trackeval.summary.slices import slices_in_ranges

_MOVED_SLICES = 10
_UNRANKED = "No metric gives a sample a score of its own, so none counts as fixed or broken."


class Levels(NamedTuple):
    """The one-sided confidence that it takes to pass a check, and to fail it."""

    passing: float
    failing: float

    @classmethod
    def of(cls, confidence: float, candidates: int = 1) -> "Levels":
        """Return the levels. With more candidates passing is harder, since one could be lucky."""
        return cls(1 - (1 - confidence) / candidates, confidence)

    def among(self, values: int) -> "Levels":
        """Make failing harder for a check on many slices, since one could fail by chance."""
        return Levels(self.passing, 1 - (1 - self.failing) / values)

    def bounds_of(self, found: Difference, higher: bool) -> tuple[float, float]:
        """Return the lower and the upper bound. The one on the worse side decides a pass."""
        low, high = self if higher else reversed(self)
        return found.bounds(low)[0], found.bounds(high)[1]


TWO_SIDED_95 = Levels.of(0.975)


def compare_pair(paired: Pair, levels: Levels = TWO_SIDED_95) -> ComparisonResult:
    """Compare two runs on every metric that both have, and on their samples and slices."""
    candidate, metrics = paired.candidate, {}
    for name in candidate.summary.metrics | paired.baseline.summary.metrics:
        if found := difference_by_name(name, paired):
            metrics[name] = as_change(found, levels, candidate.higher_is_better(name))
    comparison = ComparisonResult(
        baseline=paired.baseline.describe(),
        candidate=candidate.describe(),
        samples=candidate.records.rows,
        metrics=metrics,
        fixed=int((paired.improvements > 0).sum()),
        broken=int((paired.improvements < 0).sum()),
        slices=_moved_slices(paired),
        differences=paired.differences(),
        doubts=find_doubts(candidate, paired),
        concerns=find_concerns(paired, 0.95, {}),
        notes=paired.notes() if paired.ranks_samples else [*paired.notes(), _UNRANKED],
    )
    comparison = comparison.model_copy(update=agreement_of(paired))
    if paired.left_out:
        comparison.left_out = paired.left_out
    return comparison


def compare_suite(candidate: LoadedSuite, pairs: Mapping[SetName, Pair]) -> ComparisonResult:
    """Compare each set. Counts are summed, and metrics are named `<set>/<metric>`."""
    sets = {str(name): compare_pair(paired) for name, paired in pairs.items()}
    first, each = next(iter(pairs.values())), sets.values()
    return ComparisonResult(
        baseline=baseline_of(candidate, first),
        candidate=candidate.reference,
        samples=sum(one.samples for one in each),
        metrics={f"{s}/{name}": c for s, one in sets.items() for name, c in one.metrics.items()},
        fixed=sum(one.fixed for one in each),
        broken=sum(one.broken for one in each),
        slices=[],
        differences=first.differences(),
        notes=candidate.told({name: one.notes for name, one in sets.items()}),
        doubts=candidate.doubted({name: one.doubts for name, one in sets.items()}),
        concerns=candidate.told({name: one.concerns for name, one in sets.items()}),
        sets=sets,
    )


def agreement_of(paired: Pair, rows: Rows | None = None) -> dict[str, float]:
    """Measure how far the candidate gives the baseline's answers, as an export should."""
    scoring, sides = paired.candidate.scoring, (paired.aligned, paired.candidate.records)
    chosen, found = np.s_[:] if rows is None else rows, {}
    if (same := scoring.same_answers(*sides)) is not None:
        found[AGREEMENT] = float(same[chosen].mean())
    if (differences := scoring.probability_differences(*sides)) is not None:
        found[PROBABILITY_DIFFERENCE] = float(differences[chosen].max())
    return found


def difference_by_name(name: str, paired: Pair) -> Difference | None:
    """Compare one metric without the user's code. Return None if either run lacks it."""
    try:
        metric, records = paired.candidate.scoring.known_metric(name), paired.candidate.records
    except UsageError:  # It is the baseline's, and has no meaning for the candidate.
        return None
    if metric and metric.applies_to(records) and metric.applies_to(paired.aligned):
        return paired_difference(metric, paired.aligned, records, paired.sampling)
    summaries = (paired.baseline.summary, paired.candidate.summary)
    before, after = (summary.metrics.get(name) for summary in summaries)
    if before is None or after is None:
        return None
    old, new = (summary.draws.get(name) for summary in summaries)
    if not (old and new and old.weights == new.weights):
        return Difference(before, after, records.rows, "none", unbounded)
    draws = np.array(new.values, np.float64) - np.array(old.values, np.float64)
    unseen = np.array([old.resolution, new.resolution], np.float64).max()
    effect = paired.sampling.largest_effect  # The stored draws are of rows.
    bounds = bootstrap_bounds(
        draws, after - before, effect * float(unseen), max(old.bias, new.bias), effect
    )
    width = stored_mean(name, paired.candidate.manifest.own_metrics[name]).width
    return Difference(before, after, records.rows, "bootstrap", bounds, effect, width=width)


def as_change(found: Difference, levels: Levels, higher: bool) -> Change:
    """Make a difference ready to show, with bounds that stay within what the metric can do."""
    return Change(
        baseline=finite(found.baseline),
        candidate=finite(found.candidate),
        difference=finite(found.value),
        interval=shown_interval(*levels.bounds_of(found, higher), found.width),
        higher_is_better=higher,
    )


def shown_interval(low: float, high: float, width: float) -> list[float] | None:
    """Cut a change's bounds to the metric's `width`, or return None if there are none."""
    return [float(max(low, -width)), float(min(high, width))] if math.isfinite(high - low) else None


def _moved_slices(paired: Pair) -> list[SliceChange]:
    """List the slices that changed most against their own noise, which keeps tiny ones out."""
    candidate, change = paired.candidate, paired.improvements
    if (metric := candidate.scoring.headline) is None:
        return []
    moved = [
        (abs(total) / math.sqrt((change[rows] ** 2).sum()), name, value, rows)
        for name, column in candidate.slice_columns().items()
        for value, rows in slices_in_ranges(candidate.records, column).items()
        if (total := change[rows].sum())
    ]
    moved.sort(key=lambda entry: (-entry[0], entry[1], entry[2]))
    slices = []
    for _, name, value, rows in moved[:_MOVED_SLICES]:
        old, new = (metric.subset(side, rows) for side in (paired.aligned, candidate.records))
        difference = paired_difference(metric, old, new, paired.sampling.subset(rows))
        found = as_change(difference, TWO_SIDED_95, metric.higher_is_better)
        slices.append(
            SliceChange(
                column=name, value=value, samples=len(rows), metric=metric.name, **found.to_dict()
            )
        )
    return slices
