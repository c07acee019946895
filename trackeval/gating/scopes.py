"""What a check is made on: the whole data, slices of it, or classes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from trackeval.config.policy import (
    AGREEMENT,
    BROKEN,
    OF_PAIRS,
    PROBABILITY_DIFFERENCE,
    RESOURCES,
    Check,
)
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.gating.loaded_run import LoadedRun
from trackeval.runs.manifest import Manifest
from trackeval.stats.latency import LATENCIES
from trackeval.stats.metric import SHARE, Metric
from trackeval.stats.sampling import Rows
from trackeval.summary.scoring import find_metric
from trackeval.summary.slices import combinations_of, slice_column, slices_of
from trackeval.utils.files import natural_key

OTHER_METRICS = {
    **{name: Metric.mean(name, higher_is_better=name == "throughput") for name in RESOURCES},
    **LATENCIES,
    BROKEN: Metric.mean(BROKEN, higher_is_better=False),
    **{
        name: Metric.mean(name, higher_is_better=name == AGREEMENT, bounds=SHARE)
        for name in (AGREEMENT, PROBABILITY_DIFFERENCE)
    },
}
"""What a check may name besides the task's metrics, for its direction and its bounds."""


class MissingError(TrackevalError):
    """A run lacks what a check is about. The check fails, with the message as its reason."""


class Scope(NamedTuple):
    """One part of the data that a check is made on, with the metric for it."""

    value: str | None
    """The slice's value or the class, where a check is made on each."""
    metric: Metric
    rows: Rows | None
    is_class: bool = False


def scopes_of(check: Check, candidate: LoadedRun) -> list[Scope]:
    """List the parts of the data that a check is made on: one, or each slice or class."""
    records, named = candidate.records, check.named_slice
    columns = [slice_column(name, records) for name in (*check.each_column, *named)]
    if check.per_class:
        rows = _named_rows(named, candidate)
        classes = _classes(check, candidate)
        return [Scope(name, metric, rows, is_class=True) for name, metric in classes.items()]
    metric = _metric(check, candidate, columns)
    if not check.each_column:
        return [Scope(None, metric, _named_rows(named, candidate))]
    slices = combinations_of(records, columns)
    is_class = columns == [candidate.scoring.group_column]
    return [Scope(v, metric, slices[v], is_class) for v in sorted(slices, key=natural_key)]


def is_of_pairs(check: Check, candidate: LoadedRun) -> bool:
    """Tell whether the check is on a measure of both runs. A run's own metric hides such a name."""
    own = candidate.manifest.own_metrics.keys() | candidate.summary.metrics.keys()
    return check.metric in OF_PAIRS and check.metric not in own


@contextmanager
def naming_the_set(check: Check, manifest: Manifest) -> Iterator[None]:
    """Say in which of a suite's sets a check is wrong, and how to keep it to the other sets."""
    try:
        yield
    except UsageError as error:
        if manifest.suite is None:
            raise
        text = f"In the set {manifest.set_name}: {error}"
        others = [name for name in manifest.suite.sets if name != manifest.set_name]
        if others and not check.set:
            text += f" If the check is meant for another set, add `set:` to it: {listing(others)}."
        raise UsageError(text) from None


def _metric(check: Check, candidate: LoadedRun, columns: list[str]) -> Metric:
    scoring = candidate.scoring
    if is_of_pairs(check, candidate):
        return OTHER_METRICS[check.metric]
    within = scoring.metric_within(check.metric, columns)
    return within or find_metric(scoring, check.metric, also=OTHER_METRICS)


def _classes(check: Check, candidate: LoadedRun) -> dict[str, Metric]:
    scoring, records = candidate.scoring, candidate.records
    metrics = scoring.per_class(check.metric, records)
    if not isinstance(check.per_class, list):
        return metrics
    keys = {name: scoring.class_named(name, records) for name in check.per_class}
    if absent := [name for name, key in keys.items() if key not in metrics]:
        raise MissingError(f"no sample is of the class {absent[0]}; there are {listing(metrics)}")
    return {name: metrics[key] for name, key in keys.items()}


def _named_rows(wanted: dict[str, str], candidate: LoadedRun) -> Rows | None:
    records, rows = candidate.records, np.arange(candidate.records.rows)
    for name, value in wanted.items():
        column = slice_column(name, records)
        found = candidate.scoring.slice_rows(records, column, value)
        rows = np.intersect1d(rows, found if found is not None else rows[:0], assume_unique=True)
        if not len(rows):
            values = listing(slices_of(records, column))
            raise MissingError(f"no sample has {name} = {value}; its values are {values}")
    return rows if wanted else None
