"""Scoring a custom task's records without its code."""

from typing import Any

from trackeval.stats.metric import Columns, Floats
from trackeval.summary.scoring import Scoring

SAMPLE_SCORE = "sample_score"
"""The column with each sample's own value of a function of sums, for a task that has no mean."""


class CustomScoring(Scoring):
    """Scores a custom task's records by the metrics that the manifest defines."""

    context = "the rest of the images' table"

    def sample_score(self, records: Columns) -> Floats:
        if self.headline is None and SAMPLE_SCORE in records:
            return records[SAMPLE_SCORE]
        return super().sample_score(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        words = super().describe(row)
        if metric := self.headline:
            words["got"] = f"{words['got']} ({metric.name} {row[metric.columns[0]]:.4g})".strip()
        return words
