"""Classification metrics, with scikit-learn's conventions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from trackeval.stats.metric import SHARE, Columns, Floats, Metric

CALIBRATION_BINS = 15
_PAIR = ("label", "prediction")


def class_counts(records: Columns, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return for each class the weight of its hits, its samples and its predictions."""
    label, prediction = records["label"], records["prediction"]
    size = int(max(label.max(), prediction.max())) + 1
    hits, support, predicted = (
        np.bincount(index, weight, size).astype(np.float64)
        for index, weight in (
            (label, weights * (label == prediction)),
            (label, weights),
            (prediction, weights),
        )
    )
    return hits, support, predicted


def _macro(
    denominator: Callable[[Floats, Floats], Floats],
    left_out: Sequence[int],
    records: Columns,
    weights: Floats,
) -> float:
    """Average over the classes that occur as a label or a prediction; 0/0 counts as 0."""
    hits, support, predicted = class_counts(records, weights)
    below = denominator(support, predicted)
    scores = np.divide(hits, below, out=np.zeros_like(hits), where=below > 0)
    counts = support + predicted > 0
    counts[[index for index in left_out if index < len(counts)]] = False
    return float(scores[counts].mean())


def macro_averages(left_out: Sequence[int] = ()) -> dict[str, Metric]:
    """Make the macro averages of precision, recall and F1.

    A class that is `left_out` has no samples. Predicting it costs the true class its recall.
    """
    denominators: dict[str, Callable[[Floats, Floats], Floats]] = {
        "precision_macro": lambda _, predicted: predicted,
        "recall_macro": lambda support, _: support,
        "f1_macro": lambda support, predicted: (support + predicted) / 2,
    }
    return {
        name: _over_classes(name, compute=partial(_macro, denominator, left_out))
        for name, denominator in denominators.items()
    }


def _balanced_accuracy(records: Columns, weights: Floats) -> float:
    hits, support, _ = class_counts(records, weights)
    return float((hits[support > 0] / support[support > 0]).mean())


def calibration_bins(records: Columns, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the weight, summed confidence and summed hits of equal bins, closed above."""
    confidence = records["confidence"]
    index = np.ceil(confidence * CALIBRATION_BINS).astype(np.intp).clip(1, CALIBRATION_BINS) - 1
    total, sure, right = (
        np.bincount(index, weights * values, CALIBRATION_BINS).astype(np.float64)
        for values in (1.0, confidence, records["label"] == records["prediction"])
    )
    return total, sure, right


def _calibration_error(records: Columns, weights: Floats) -> float:
    total, sure, right = calibration_bins(records, weights)
    return float(np.abs(sure - right).sum() / total.sum())


def _roc_auc(records: Columns, weights: Floats) -> float:
    """The chance that a sample of class 1 outscores one of class 0; ties count half."""
    _, level = np.unique(records["score"], return_inverse=True)
    positive = np.bincount(level, weights * (records["label"] == 1))
    negative = np.bincount(level, weights * (records["label"] == 0))
    pairs = positive.sum() * negative.sum()
    if pairs == 0:
        return math.nan
    return float((positive * (np.cumsum(negative) - negative / 2)).sum() / pairs)


def _class_sample(choose: Callable[[Floats], float], records: Columns) -> float:
    """Return what one sample weighs in a mean over classes. `choose` picks among the classes."""
    support = np.bincount(records["label"])
    support = support[support > 0]
    # In classes this small a resample mostly drops the class, which understates the spread.
    return math.inf if np.median(support) < 5 else float(choose(1 / (len(support) * support)))


def _calibration_noise(records: Columns) -> float:
    """The calibration error that chance alone gives a perfectly calibrated model."""
    confidence = records["confidence"]
    variance, _, _ = calibration_bins(records, confidence * (1 - confidence))
    return float(np.sqrt(2 / math.pi * variance).sum()) / len(confidence)


def top_k_accuracy(k: int) -> Metric:
    return _share(f"top{k}_accuracy", ("rank",), per_sample=lambda records: records["rank"] <= k)


_share = partial(Metric, higher_is_better=True, bounds=SHARE)
_over_classes = partial(_share, columns=_PAIR, coarseness=partial(_class_sample, np.mean))
METRICS = {
    metric.name: metric
    for metric in (
        _share("accuracy", _PAIR, per_sample=lambda r: r["label"] == r["prediction"]),
        Metric.mean("loss", higher_is_better=False, bounds=(0, math.inf)),
        _over_classes("balanced_accuracy", compute=_balanced_accuracy),
        *macro_averages().values(),
        _share(
            "calibration_error",
            (*_PAIR, "confidence"),
            compute=_calibration_error,
            higher_is_better=False,
            bias=_calibration_noise,
        ),
        _share(
            "roc_auc",
            ("label", "score"),
            compute=_roc_auc,
            coarseness=partial(_class_sample, np.max),
        ),
    )
}
