"""From records to the numbers in `summary.json`."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from trackeval.runs.records import Records
from trackeval.runs.summary import Scores, Summary
from trackeval.stats.intervals import interval
from trackeval.stats.metric import Columns, Metric, MetricOnRows, finite
from trackeval.stats.sampling import Sampling
from trackeval.stats.serial import blocks
from trackeval.summary.custom_metrics import blamed_on_metric, bootstrap_draws
from trackeval.summary.groups import sampling_of
from trackeval.summary.scoring import Scoring
from trackeval.summary.slices import MAX_SLICE_VALUES, slice_column, slices_in_ranges
from trackeval.utils.files import natural_key

_MOST_RESAMPLED_SLICES = 1000


def summarize_records(
    records: Records, scoring: Scoring, metrics: Sequence[Metric], slices: Sequence[str]
) -> Summary:
    """Compute a run's metrics with their intervals, on the whole data and on each slice."""
    places = scoring.places(records)
    neighbours = None if places is None else blocks(places, scoring.sample_score(records))
    sampling = sampling_of(records, scoring.manifest.data.group, blocks=neighbours)
    summary = Summary(
        **_scores(metrics, records, records.rows, metrics, sampling).to_dict(),
        higher_is_better={metric.name: metric.higher_is_better for metric in metrics},
        slices={},
        **scoring.details(records),
    )
    summary.add_remarks(scoring.remarks(records))
    if sampling.count:
        summary.groups = sampling.count
    for metric in metrics:
        if metric.name in scoring.manifest.own_metrics and not metric.per_sample:
            with blamed_on_metric(metric):
                summary.draws = summary.draws | {metric.name: bootstrap_draws(metric, records)}
    for name in slices:
        groups = slices_in_ranges(records, slice_column(name, records))
        if len(groups) > MAX_SLICE_VALUES:
            summary.warnings.append(
                f"Not sliced on {name}: it has {len(groups):,} values, and the limit is "
                f"{MAX_SLICE_VALUES:,}."
            )
        else:
            summary.slices[name] = _slice_scores(records, metrics, groups, sampling)
    return summary


def _slice_scores(
    records: Records,
    metrics: Sequence[Metric],
    groups: Mapping[str, NDArray[np.intp]],
    sampling: Sampling,
) -> dict[str, Scores]:
    """Score each slice. Since bootstraps are slow, only means and sums get intervals."""
    few = len(groups) <= _MOST_RESAMPLED_SLICES
    with_intervals = [metric for metric in metrics if _is_mean(metric) or (metric.of_sums and few)]
    names = {name for metric in metrics for name in metric.columns}
    scores = {}
    for value in sorted(groups, key=natural_key):
        rows = groups[value]
        columns = {name: records[name][rows] for name in names}
        scores[value] = _scores(metrics, columns, len(rows), with_intervals, sampling.subset(rows))
    return scores


def _is_mean(metric: Metric) -> bool:
    return (metric.inner if isinstance(metric, MetricOnRows) else metric).per_sample is not None


def _scores(
    metrics: Sequence[Metric],
    records: Columns,
    samples: int,
    with_intervals: Sequence[Metric],
    sampling: Sampling,
) -> Scores:
    scores = Scores(samples=samples, metrics={}, intervals={})
    for metric in metrics:
        with blamed_on_metric(metric):
            value = metric(records)
            scores.metrics[metric.name] = finite(value)
            if metric in with_intervals and (bounds := interval(metric, records, value, sampling)):
                scores.intervals[metric.name] = bounds
    return scores
