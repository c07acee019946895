"""Retrieval metrics: over a full corpus with trec_eval's conventions, and among candidates."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.errors import UsageError
from trackeval.predict.doubts import Doubt
from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records
from trackeval.stats.chance import near_chance
from trackeval.stats.metric import SHARE, Columns, Floats, Metric
from trackeval.summary.scoring import Scoring, equal_rows
from trackeval.summary.views import Answers

Whole = NDArray[np.int64]
CUTOFF = re.compile(r"(ndcg|recall|precision|mrr|map)_at_([1-9]\d{0,8})|top([1-9]\d{0,8})_accuracy")


def judgments_text(judged: Mapping[str, int]) -> str:
    """Write a query's judgments as its `label_name`, so that digests and pairing cover them."""
    return json.dumps(sorted(judged.items()), ensure_ascii=False, separators=(",", ":"))


def ranking_columns(
    rankings: Sequence[Sequence[str]], judged: Sequence[Mapping[str, int]]
) -> dict[str, Any]:
    """Keep of each ranking what any metric needs: where the relevant documents are."""
    hits = [
        [(rank, grades[name]) for rank, name in enumerate(ranking, 1) if grades.get(name, 0) > 0]
        for ranking, grades in zip(rankings, judged, strict=True)
    ]
    lists = {
        "ranks": [[rank for rank, _ in each] for each in hits],
        "grades": [[grade for _, grade in each] for each in hits],
        "ideal_grades": [
            sorted((g for g in each.values() if g > 0), reverse=True) for each in judged
        ],
    }
    top = pa.array([list(ranking[:10]) for ranking in rankings], pa.list_(pa.string()))
    return {name: pa.array(v, pa.list_(pa.int64())) for name, v in lists.items()} | {"top": top}


def _ndcg(ranks: Whole, grades: Whole, ideal: Whole, k: int) -> float:
    best = (ideal[:k] / np.log2(np.arange(len(ideal[:k])) + 2)).sum()
    return float((grades / np.log2(ranks + 1)).sum() / best)


_AT_K: dict[str, Callable[[Whole, Whole, Whole, int], float]] = {
    "ndcg": _ndcg,
    "recall": lambda ranks, _, ideal, k: len(ranks) / len(ideal),
    "precision": lambda ranks, _, ideal, k: len(ranks) / k,
    "mrr": lambda ranks, _, ideal, k: 1 / ranks[0],
    "map": lambda ranks, _, ideal, k: (np.arange(1, len(ranks) + 1) / ranks).sum() / len(ideal),
    "top": lambda ranks, _, ideal, k: 1.0,
}


def _per_query(kind: str, k: int, records: Columns) -> Floats:
    lists = zip(records["ranks"], records["grades"], records["ideal_grades"], strict=True)
    return np.array(
        [
            _AT_K[kind](ranks[ranks <= k], grades[ranks <= k], ideal, k)
            if len(ranks) and ranks[0] <= k
            else 0.0
            for ranks, grades, ideal in lists
        ]
    )


def _first_hit(rank: float) -> Answers:
    place = "rank 1" if rank == 1 else "rank 2 to 10" if rank <= 10 else "a rank beyond 10"
    return Answers({0: "rank 1"}, {0: place})


class CorpusScoring(Scoring):
    """Rankings of a whole corpus. The manifest's `depth` is how many documents a query kept."""

    context = "the corpus that they searched"

    def metrics(self) -> list[Metric]:
        names = ("ndcg_at_10", "recall_at_10", "recall_at_100", "mrr_at_10", "map_at_10")
        return [metric for metric in map(self.metric, names) if metric]

    def names(self) -> list[str]:
        return [*super().names(), "precision_at_10", "top10_accuracy"]

    def streamed(self) -> list[str]:
        return ["ndcg_at_10", "recall_at_100"]

    def metric(self, name: str) -> Metric | None:
        if not (match := CUTOFF.fullmatch(name)):
            return None
        k = int(match[2] or match[3])
        if (depth := self.manifest.extra("depth")) and k > depth:
            raise UsageError(
                f"{name} needs {k} documents for each query, but the run kept {depth}. "
                "Evaluate again with it in summarize.metrics."
            )
        values = partial(_per_query, match[1] or "top", k)
        columns = ("ranks", "grades", "ideal_grades")
        return Metric(name, columns, per_sample=values, higher_is_better=True, bounds=SHARE)

    def severity(self, records: Columns) -> Floats:
        return (1 - _per_query("ndcg", 10, records)).round(12)

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        """Whether both runs put the same document first, for each query."""
        return equal_rows(*(np.array([str(top[:1]) for top in x["top"]]) for x in (baseline, own)))

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        relevant = [name for name, grade in json.loads(row["label_name"]) if grade > 0]
        found = f"at rank {', '.join(map(str, row['ranks'][:5]))}" if row["ranks"] else "not found"
        first = f"; first is {row['top'][0]}" if row["top"] else ""
        return {"expected": ", ".join(relevant[:5]) or "nothing", "got": found + first}

    def answers(self, row: dict[str, Any]) -> Answers:
        return _first_hit(row["ranks"][0] if row["ranks"] else math.inf)


class CandidateScoring(Scoring):
    """Ranks within pools. The manifest's `candidates` is the size of the largest."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._candidates: int = manifest.extra("candidates")

    def metrics(self) -> list[Metric]:
        tops = [f"top{k}_accuracy" for k in (1, 5, 10, 20, 100) if k < self._candidates]
        return [metric for metric in map(self.metric, [*tops, "loss", "mean_rank"]) if metric]

    def names(self) -> list[str]:
        return ["accuracy", "top1_accuracy", "top5_accuracy", "loss", "mean_rank", "mrr_at_10"]

    def streamed(self) -> list[str]:
        return ["loss", "accuracy"]

    def metric(self, name: str) -> Metric | None:
        if name in ("loss", "mean_rank"):
            column, least = ("loss", 0) if name == "loss" else ("rank", 1)
            return Metric.mean(name, column, higher_is_better=False, bounds=(least, math.inf))
        match = CUTOFF.fullmatch("top1_accuracy" if name == "accuracy" else name)
        if not match or match[1] not in (None, "mrr"):
            return None
        k, power = int(match[2] or match[3]), 1 if match[1] else 0
        if not power and k >= self._candidates:
            raise UsageError(f"{name} is always 1 with {self._candidates} candidates. Lower k.")

        def values(records: Columns) -> Floats:
            return np.where(records["rank"] <= k, 1 / records["rank"] ** power, 0)

        return Metric(name, ("rank",), per_sample=values, higher_is_better=True, bounds=SHARE)

    def severity(self, records: Columns) -> Floats:
        return np.asarray(records["rank"] - 1, dtype=np.float64)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        got = f"rank {row['rank']} of {row['candidates']}; first is {row['top']}"
        return {"expected": row["label_name"], "got": got}

    def answers(self, row: dict[str, Any]) -> Answers:
        return _first_hit(row["rank"])

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        return equal_rows(baseline["top"], own["top"])

    def remarks(self, records: Columns) -> list[Doubt]:
        chance = float((1 / records["candidates"]).mean())
        remedy = "Check the weights, the pooling and the prompts."
        return near_chance(records["rank"] == 1, chance, remedy)
