"""One class against the others: its recall, precision and F1, and the curves of its score."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.runs.panels import Curve
from trackeval.stats.metric import SHARE, Columns, Floats, Metric, MetricOnRows
from trackeval.stats.thresholds import RatesByScore

PER_CLASS = ("recall", "precision", "f1")
BINARY = (*PER_CLASS, "fpr", "average_precision")
_PAIR = ("label", "prediction")
_MOST_POINTS = 400


def class_metric(name: str, index: int) -> Metric:
    """Make a metric of one class. Precision is 0 if it is never predicted, as in scikit-learn."""

    def labelled(records: Columns) -> NDArray[np.bool_]:
        return np.asarray(records["label"] == index)

    def predicted(records: Columns) -> NDArray[np.bool_]:
        return np.asarray(records["prediction"] == index)

    def ratio(below: Any, records: Columns, weights: Floats) -> float:
        total = weights @ below(records)
        return float(weights @ (labelled(records) & predicted(records)) / total) if total else 0.0

    def either(records: Columns) -> Floats:
        return np.asarray(0.5 * labelled(records) + 0.5 * predicted(records))

    def step(below: Any, records: Columns) -> float:
        return 1 / max(1.0, float(below(records).sum()))

    share = partial(Metric, name, _PAIR, higher_is_better=name != "fpr", bounds=SHARE)
    if name == "recall":
        return MetricOnRows.of(share(per_sample=predicted), labelled)
    if name == "fpr":
        return MetricOnRows.of(share(per_sample=predicted), lambda records: ~labelled(records))
    if name == "average_precision":
        return Metric(
            name,
            ("label", "score"),
            compute=partial(_average_precision, index),
            coarseness=partial(step, labelled),
            higher_is_better=True,
            bounds=SHARE,
        )
    below = predicted if name == "precision" else either
    within = share(compute=partial(ratio, below), coarseness=partial(step, below))
    return MetricOnRows.of(within, lambda records: labelled(records) | predicted(records))


def _cuts(records: Columns, positive: int, weights: Any = 1.0) -> RatesByScore:
    scores = records["score"] if positive else -records["score"]
    return RatesByScore.of(scores, records["label"] == positive, weights)


def _average_precision(positive: int, records: Columns, weights: Floats) -> float:
    cuts = _cuts(records, positive, weights)
    if not cuts.hits[-1]:
        return math.nan
    return float(np.diff(cuts.rate("recall"), prepend=0) @ cuts.rate("precision"))


def score_curves(records: Columns, positive: int, name: str) -> list[Curve]:
    """Make the ROC and precision-recall curves, and mark the point at which the run decides."""
    cuts = _cuts(records, positive)
    if not cuts.hits[-1] or not cuts.false_alarms[-1]:
        return []
    at = {rate: class_metric(rate, positive)(records) for rate in ("fpr", "recall", "precision")}
    note = f"The positive class is {name}. The dot is where the model decides."
    return [
        Curve(
            name=key,
            title=title,
            note=note,
            axes=axes,
            points=[start, *_thinned(cuts.rate(x), cuts.rate(y))],
            marked=(at[x], at[y]),
            diagonal=key == "roc",
        )
        for key, title, axes, (x, y), start in (
            ("roc", "ROC", ("false-positive rate", "recall"), ("fpr", "recall"), (0, 0, 0)),
            (
                "precision_recall",
                "Precision and recall",
                ("recall", "precision"),
                ("recall", "precision"),
                (0, 1, 0),
            ),
        )
    ]


def _thinned(x: Floats, y: Floats) -> list[tuple[float, float, int]]:
    """Keep a limited number of a curve's points, at equal distances along it."""
    kept = np.arange(len(x))
    if len(x) > _MOST_POINTS:
        length = np.cumsum(np.abs(np.diff(x, prepend=x[0])) + np.abs(np.diff(y, prepend=y[0])))
        places = np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS))
        kept = np.unique([*places.clip(max=len(x) - 1), len(x) - 1])
    return [(float(x[row]), float(y[row]), 0) for row in kept]
