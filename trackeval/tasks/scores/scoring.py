"""Imported scores as metrics. The manifest's `scores` says how each is aggregated."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from trackeval.predict.doubts import Doubt
from trackeval.runs.records import Records
from trackeval.stats.metric import SHARE, Columns, Exponential, Floats, Metric, log_loss
from trackeval.summary.custom_metrics import RESERVED
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, SampleView, Text
from trackeval.tasks.scores.directions import by_name

KIND = "scores"
Aggregation = Literal["mean", "share", "weighted_mean", "weighted_share", "perplexity", "bits"]


@dataclass
class Score:
    """One column of scores."""

    values: Floats
    higher_is_better: bool | None = None
    """None if the file does not say."""
    aggregation: Aggregation = "mean"
    sizes: Floats | None = None
    """For a perplexity or bits: how many words or bytes each log-likelihood is of.

    For a weighted mean: the weights, by which the values have been multiplied.
    """

    @property
    def is_weighted(self) -> bool:
        return self.aggregation.startswith("weighted")

    def value(self) -> float:
        columns: Any = {"score.x": self.values, "size.x": self.sizes}
        return metric_of("x", self.aggregation, True)(columns)

    def weighted(self, weights: Floats) -> "Score":
        is_share = np.isin(self.values, (0, 1)).all()
        aggregation: Aggregation = "weighted_share" if is_share else "weighted_mean"
        return Score(self.values * weights, self.higher_is_better, aggregation, weights)


def metric_name(header: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", header.lower()).strip("_")[:56]
    is_free = re.match(r"(?!running_)[a-z]", name) and name not in (*RESERVED, "broken")
    return name if is_free else f"score_{name}"


def metric_of(name: str, aggregation: str, higher_is_better: bool) -> Metric:
    values, sizes = f"score.{name}", f"size.{name}"
    if aggregation == "perplexity":
        return Exponential.of(name, log_loss(name, values, sizes, -1))
    if aggregation == "bits":
        return log_loss(name, values, sizes, -1 / math.log(2))
    bounds = SHARE if aggregation.endswith("share") else (-math.inf, math.inf)
    if aggregation.startswith("weighted"):
        return Metric.from_sums(
            name,
            (values, sizes),
            lambda sums: sums[values] / sums[sizes],
            higher_is_better=higher_is_better,
            bounds=bounds,
        )
    return Metric.mean(name, values, higher_is_better=higher_is_better, bounds=bounds)


class ScoresScoring(Scoring):
    """Records with a column `score.<name>` for each metric."""

    def metrics(self) -> Sequence[Metric]:
        return [metric_of(**each) for each in self.manifest.extra("scores")]

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        scores = self._scores(row)
        got = f"{row['prediction'][:150]} ({scores})" if row.get("prediction") else scores
        return {"expected": row.get("label_name", "")[:200], "got": got}

    def view(self, row: dict[str, Any]) -> SampleView:
        expected, got = (Text(row.get(name) or "") for name in ("label_name", "prediction"))
        note = self._scores(row)
        return replace(super().view(row), expected=expected, got=got, note=note, marks_words=True)

    def answers(self, row: dict[str, Any]) -> Answers:
        return Answers(*((row.get(name) or "").split() for name in ("label_name", "prediction")))

    def remarks(self, records: Columns) -> list[Doubt]:
        """Doubt a guessed direction of the first score, which always ranks the samples."""
        return self._guessed([self.metrics()[0].name])

    def comparison_doubts(
        self, baseline: Records, own: Records, metrics: Sequence[str]
    ) -> list[Doubt]:
        shared = [name for name in ("prompt_hash", "text") if name in baseline and name in own]
        count = int((baseline[shared[0]] != own[shared[0]]).sum()) if shared else 0
        prompts = Doubt(
            "prompts",
            f"The prompts of {count:,} sample(s) differ between the runs. Score both with the same "
            "prompts or, if the prompt is what you changed, allow this doubt in the policy.",
        )
        return [*self._guessed(metrics), *([prompts] if count else [])]

    def stated_directions(self) -> dict[str, bool]:
        guessed = self.manifest.extra("guessed_directions") or ()
        return {
            metric.name: metric.higher_is_better
            for metric in self.metrics()
            if metric.name not in guessed or by_name(metric.name) == metric.higher_is_better
        }

    def undirected(self) -> set[str]:
        return {metric.name for metric in self.metrics()} - self.stated_directions().keys()

    def _scores(self, row: dict[str, Any]) -> str:
        one = {name: np.array([value]) for name, value in row.items()}
        return ", ".join(f"{each.name} {each(one):.4g}" for each in self.metrics()[:3])

    def _guessed(self, names: Sequence[str]) -> list[Doubt]:
        return [
            Doubt(
                "direction",
                f"Nothing says whether {metric.name} is better when higher or lower; it was taken "
                f"to be {'higher' if metric.higher_is_better else 'lower'}. Import it again with "
                f"{metric.name} in the list data.lower_is_better or data.higher_is_better.",
            )
            for metric in self.metrics()
            if metric.name in names and metric.name in self.undirected()
        ]
