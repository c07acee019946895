"""Precision, recall and F1 from each class's `hits`, `labelled` and `predicted`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from trackeval.errors import UsageError
from trackeval.stats.metric import SHARE, Columns, Metric

COUNTS = ("hits", "labelled", "predicted")
_Sums = Mapping[str, Any]
RATES: dict[str, Callable[[_Sums], Any]] = {
    "f1": lambda sums: 2 * sums["hits"] / np.maximum(sums["labelled"] + sums["predicted"], 1),
    "precision": lambda sums: sums["hits"] / np.maximum(sums["predicted"], 1),
    "recall": lambda sums: sums["hits"] / np.maximum(sums["labelled"], 1),
}
"""Each rate from the summed counts. 0/0 is 0, as in scikit-learn and conlleval."""


def of_counts(name: str, finish: Callable[[_Sums], float]) -> Metric:
    """Make a metric from 0 to 1 that is a function of the summed counts."""
    return Metric.from_sums(name, COUNTS, finish, higher_is_better=True, bounds=SHARE)


def micro(name: str, rate: str) -> Metric:
    """Make the micro average of a rate, from all classes' counts together."""
    return of_counts(name, lambda sums: RATES[rate]({n: sums[n].sum() for n in COUNTS}))


def rate_of_each(rate: str, records: Columns, names: Sequence[str]) -> dict[str, Metric]:
    """Make a metric of the rate for each class that has samples."""
    if rate not in RATES:
        raise UsageError(f"per_class takes f1, precision or recall, and not {rate}.")

    def of(number: int) -> Metric:
        return of_counts(rate, lambda sums: np.atleast_1d(RATES[rate](sums))[number])

    return {names[n]: of(n) for n in np.flatnonzero(records["labelled"].sum(0)).tolist()}


def class_rows(records: Columns, names: Sequence[str]) -> list[dict[str, Any]]:
    """Make a table's row of counts and rates for each class that is labelled or predicted."""
    sums = {name: records[name].sum(0, np.float64) for name in COUNTS}
    rates = {name: rate(sums).tolist() for name, rate in RATES.items()}
    return [
        {"class": names[n], "labelled": int(sums["labelled"][n])}
        | {"predicted": int(sums["predicted"][n])}
        | {name: values[n] for name, values in rates.items()}
        for n in np.flatnonzero(sums["labelled"] + sums["predicted"]).tolist()
    ]


def mistakes(records: Columns) -> Any:
    """Count what each sample misses and wrongly adds."""
    hits, labelled, predicted = (records[name].sum(1, np.float64) for name in COUNTS)
    return labelled + predicted - 2 * hits
