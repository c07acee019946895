"""What an overall score hides: slices that are proven worse, and classes too small to tell."""

from collections.abc import Iterator

from trackeval.errors import listing
from trackeval.gating.fallen_slices import FallenSlice, find_fallen
from trackeval.gating.pairing import Pair
from trackeval.stats.metric import Metric
from trackeval.summary.slices import slices_in_ranges
from trackeval.utils.numbers import number

FEWEST_SAMPLES = 30  # With fewer, a drop of 20 points is missed more often than it is proven.


def find_concerns(paired: Pair, confidence: float, also: dict[str, str]) -> list[str]:
    """Name the slices on which the headline metric is proven worse, or has too few samples.

    Small slices are named only in the run's own slices and the columns in `also`.
    """
    if (metric := paired.candidate.scoring.headline) is None:
        return []
    fallen = find_fallen(paired, metric, confidence)
    values = (
        _shown(str(each.slice), each.found.baseline, each.found.candidate, len(each.slice.rows))
        for each in fallen
    )
    concerns = [f"{metric.name} is proven worse on {listing(values)}."] if fallen else []
    columns = paired.candidate.slice_columns() | also if metric.per_sample else {}
    for column, name in {column: name for name, column in columns.items()}.items():
        if small := sorted(_too_small(paired, metric, name, column, fallen)):
            values = (text for _, text in small)
            concerns.append(f"{metric.name} has too few samples to tell on {listing(values)}.")
    return concerns + paired.candidate.scoring.concerns(paired.aligned, paired.candidate.records)


def _too_small(
    paired: Pair, metric: Metric, name: str, column: str, fallen: list[FallenSlice]
) -> Iterator[tuple[float, str]]:
    """Yield the gain and a description of each slice that is too small to judge."""
    records = paired.candidate.records
    old, new = metric.values(paired.aligned), metric.values(records)
    slices, proven = slices_in_ranges(records, column), [each.slice.where for each in fallen]
    for value, rows in slices.items() if len(slices) > 1 else ():
        if len(rows) < FEWEST_SAMPLES and {name: value} not in proven:
            before, after = old[rows].mean(), new[rows].mean()
            text = _shown(f"{name} = {value}", before, after, len(rows))
            yield metric.sign * (after - before), text


def _shown(where: str, before: float, after: float, samples: int) -> str:
    return f"{where} ({number(before)} → {number(after)}, {samples:,} samples)"
