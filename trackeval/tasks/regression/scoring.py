"""A regression's metrics, with scikit-learn's and SciPy's conventions, and its residuals."""

import math
from typing import Any

import numpy as np

from trackeval.predict.doubts import Doubt, Remark
from trackeval.runs.panels import Curve, Panel, Table
from trackeval.stats.chance import FEWEST_SAMPLES
from trackeval.stats.correlation import PEARSON, SPEARMAN, scattered
from trackeval.stats.metric import Columns, Floats, Metric
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers

_POSITIVE = (0, math.inf)
_BINS = 5


def regression_columns(labels: Floats, predictions: Floats) -> dict[str, Any]:
    errors = predictions - labels
    return {
        "label": labels,
        "prediction": predictions,
        "error": errors,
        "squared_error": errors**2,
        "count": np.ones(len(labels), np.int8),
    }


def _r2(records: Columns, weights: Floats) -> float:
    labels = records["label"]
    if np.ptp(labels[weights > 0]) == 0:
        return math.nan
    spread = weights @ (labels - np.average(labels, weights=weights)) ** 2
    return float(1 - weights @ records["squared_error"] / spread)


def _worst_share(records: Columns) -> float:
    """How much of R² the worst sample costs."""
    spread = records["label"].var() * len(records["label"])
    return float(records["squared_error"].max() / spread) if spread else math.inf


METRICS = (
    Metric(
        "mae",
        ("error",),
        per_sample=lambda records: np.abs(records["error"]),
        higher_is_better=False,
        bounds=_POSITIVE,
    ),
    Metric.from_sums(
        "rmse",
        ("squared_error", "count"),
        lambda sums: np.sqrt(sums["squared_error"] / sums["count"]),
        higher_is_better=False,
        bounds=_POSITIVE,
    ),
    Metric(
        "r2",
        ("label", "squared_error"),
        compute=_r2,
        coarseness=_worst_share,
        higher_is_better=True,
        bounds=(-math.inf, 1),
    ),
    PEARSON,
    SPEARMAN,
)


class RegressionScoring(Scoring):
    """Records with a `label` and a `prediction`, both numbers."""

    def metrics(self) -> tuple[Metric, ...]:
        return METRICS

    def answers(self, row: dict[str, Any]) -> Answers:
        is_near = abs(row["error"]) <= abs(row["label"]) / 10
        off = "over 10% too high" if row["error"] > 0 else "over 10% too low"
        return Answers({0: "within 10%"}, {0: "within 10%" if is_near else off})

    def remarks(self, records: Columns) -> list[Remark]:
        r2 = _r2(records, np.ones(len(records["label"])))
        warning = (
            f"R² is {r2:.3g}, so the mean of the labels would be a better prediction. If the model "
            "was trained on scaled targets, it must undo that scaling itself."
        )
        if not r2 < 0:
            return []
        return [Doubt("chance", warning) if len(records["label"]) >= FEWEST_SAMPLES else warning]

    def panels(self, records: Columns) -> list[Panel]:
        labels, errors = records["label"], records["error"]
        edges = np.unique(np.quantile(labels, np.linspace(0, 1, _BINS + 1)[1:-1]))
        bins = np.searchsorted(edges, labels)
        rows = [
            {
                "label": f"{labels[own].min():.4g} to {labels[own].max():.4g}",
                "samples": int(own.sum()),
                "mae": float(np.abs(errors[own]).mean()),
                "bias": float(errors[own].mean()),
            }
            for own in (bins == number for number in np.unique(bins))
        ]
        return [Table.of("by_label", rows, "Errors by the label's size"), *self.curves(records)]

    def curves(self, records: Columns) -> list[Curve]:
        points, (across, _) = scattered(records["label"], records["error"])
        most = float(np.abs(records["error"]).max())
        return [
            Curve(
                name="residuals",
                title="Residuals",
                note="Above the middle line, the prediction is too high.",
                axes=("label", "prediction - label"),
                points=points,
                limits=(across, (-most, most)),
                joined=False,
                diagonal=False,
            )
        ]
