"""Retrieval's metrics on reranked candidates."""

from typing import Any

import numpy as np

from trackeval.predict.doubts import Doubt
from trackeval.stats.chance import near_chance
from trackeval.stats.metric import Columns
from trackeval.summary.views import SampleView, Text
from trackeval.tasks.retrieval.metrics import CorpusScoring

KIND = "reranking"


class RerankingScoring(CorpusScoring):
    """Scores as retrieval does. The records also have `documents`, `scores` and two passages."""

    def streamed(self) -> list[str]:
        return ["ndcg_at_10", "mrr_at_10"]

    def view(self, row: dict[str, Any]) -> SampleView:
        if "first_passage" not in row:
            return super().view(row)
        rank = f"is at rank {row['ranks'][0]}" if row["ranks"] else "is not among the candidates"
        expected = row["relevant_passage"] or self.describe(row)["expected"]
        return SampleView(
            Text(expected),
            Text(row["first_passage"]),
            {"query": row["text"]},
            f"the relevant passage {rank}",
        )

    def remarks(self, records: Columns) -> list[Doubt]:
        """Doubt a result near chance, judged by the queries that have a relevant candidate."""
        if "scores" not in records:
            return []
        both = [(r, s) for r, s in zip(records["ranks"], records["scores"], strict=True) if len(r)]
        if not both:
            remedy = "Check that data.candidates and the judgments belong together."
            return [Doubt("missing-data", f"No query has a relevant candidate. {remedy}")]
        chance = float(np.mean([len(ranks) / len(scores) for ranks, scores in both]))
        right = np.array([ranks[0] == 1 for ranks, _ in both])
        remedy = "That is of the first passage. Check the weights and the sign of the scores."
        return near_chance(right, chance, remedy)
