"""The share of questions whose likeliest choice is the right one."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np

from trackeval.predict.doubts import Remark
from trackeval.stats.chance import near_chance
from trackeval.stats.metric import SHARE, Columns, Floats, Metric
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, SampleView, Text

KIND = "multiple-choice"


def _accuracy(name: str, column: str) -> Metric:
    return Metric(
        name,
        ("label", column),
        per_sample=lambda records: records["label"] == records[column],
        higher_is_better=True,
        bounds=SHARE,
    )


METRICS = (_accuracy("accuracy", "prediction"), _accuracy("accuracy_norm", "prediction_norm"))


class ChoiceScoring(Scoring):
    """Records with a question's `choices`, their `scores`, and places among them."""

    legend = "A question is as wrong as the chosen text is likelier than the right one."

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def severity(self, records: Columns) -> Floats:
        """Return by how much the right choice lost, which is above 0 even if it lost a tie."""
        pairs = zip(records["scores"], records["label"].astype(int), strict=True)
        gaps = np.array([max(scores) - scores[label] for scores, label in pairs], np.float64)
        return np.where(records["label"] == records["prediction"], 0, np.maximum(gaps, 1e-9))

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        return {
            "expected": _lettered(row, row["label"])[:200],
            "got": _lettered(row, row["prediction"])[:200],
        }

    def view(self, row: dict[str, Any]) -> SampleView:
        choices = "\n".join(_lettered(row, n) for n in range(len(row["choices"])))
        scores = ", ".join(f"{_letter(n)} {score:.2f}" for n, score in enumerate(row["scores"]))
        expected, got = (Text(_lettered(row, row[name])) for name in ("label", "prediction"))
        inputs = {"question": row["text"], "choices": choices}
        return SampleView(expected, got, inputs, f"log-likelihoods {scores}")

    def answers(self, row: dict[str, Any]) -> Answers:
        return Answers({0: _letter(row["label"])}, {0: _letter(row["prediction"])})

    def remarks(self, records: Columns) -> Sequence[Remark]:
        """Doubt a result near chance, by the better of the plain and the normalized accuracy."""
        right = max((metric.values(records) > 0 for metric in METRICS), key=np.mean)
        chance = float(np.mean([1 / len(scores) for scores in records["scores"]]))
        remedy = (
            "Check the weights, data.answers, and whether the model needs data.preprocess.chat."
        )
        return near_chance(right, chance, remedy)


def _letter(place: int) -> str:
    return ascii_uppercase[place] if place < len(ascii_uppercase) else str(place + 1)


def _lettered(row: dict[str, Any], place: int) -> str:
    return f"{_letter(place)}. {row['choices'][place]}"
