"""Scoring a custom task's records without its code."""

from typing import Any

from trackeval.stats.metric import Columns, Floats
from trackeval.stats.sampling import Rows
from trackeval.summary.scoring import Scoring

SAMPLE_SCORE = "sample_score"
"""The column with each sample's own value of a function of sums, for a task that has no mean."""
_LONGEST_NAME = 40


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

    def shifts(self, baseline: Columns, own: Columns, rows: Rows) -> list[str]:
        """Name the two predictions where one class became another, and else the score's move."""
        found = super().shifts(baseline, own, rows)
        if "prediction" not in baseline or "prediction" not in own:
            return found
        sides = (side["prediction"][rows].tolist() for side in (baseline, own))
        return [
            f"{old} became {new}" if _is_class(old) and _is_class(new) and old != new else words
            for words, old, new in zip(found, *sides, strict=True)
        ]


def _is_class(value: object) -> bool:
    return isinstance(value, int | str) and 0 < len(str(value)) <= _LONGEST_NAME
