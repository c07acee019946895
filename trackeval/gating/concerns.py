"""What an overall score hides: classes and slices that are proven worse, or too small to tell."""

from collections.abc import Iterator

from trackeval.errors import listing
from trackeval.gating.pairing import Pair
from trackeval.stats.metric import Metric
from trackeval.stats.paired import mean_difference
from trackeval.summary.slices import slices_of
from trackeval.utils.numbers import number

FEWEST_SAMPLES = 30  # With fewer, a drop of 20 points is missed more often than it is proven.


def find_concerns(paired: Pair, confidence: float, also: dict[str, str]) -> list[str]:
    """Of the headline metric, in the run's own slices and the columns in `also`."""
    metric = paired.candidate.scoring.headline
    if metric is None or metric.per_sample is None:
        return []
    columns = paired.candidate.slice_columns() | also
    return [
        sentence
        for column, name in {column: name for name, column in columns.items()}.items()
        for sentence in _in_column(paired, metric, name, column, confidence)
    ]


def _in_column(
    paired: Pair, metric: Metric, name: str, column: str, confidence: float
) -> Iterator[str]:
    records, sign = paired.candidate.records, 1 if metric.higher_is_better else -1
    old, new, slices = (
        metric.values(paired.aligned),
        metric.values(records),
        slices_of(records, column),
    )
    if len(slices) < 2:
        return
    strict, gains = 1 - (1 - confidence) / len(slices), sign * (new - old)
    worse, small = [], []
    for value, rows in slices.items():
        gain = gains[rows].sum() / len(rows)
        if gain < 0:
            found = mean_difference(metric, old[rows], new[rows], paired.sampling.subset(rows))
            if max(sign * bound for bound in found.bounds(strict)) < 0:
                worse.append((gain, value))
                continue
        if len(rows) < FEWEST_SAMPLES:
            small.append((gain, value))

    def shown(value: str) -> str:
        rows = slices[value]
        change = f"{number(old[rows].mean())} → {number(new[rows].mean())}"
        return f"{name} = {value} ({change}, {len(rows):,} samples)"

    for words, chosen in (("is proven worse", worse), ("has too few samples to tell", small)):
        if chosen:
            values = listing(shown(value) for _, value in sorted(chosen))
            yield f"{metric.name} {words} on {values}."
