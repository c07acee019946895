"""A TREC run that another system made, as records."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.doubts import Doubt
from trackeval.tasks.retrieval.corpora import Judgments, read_qrels, read_trec_run, refuse_respelled
from trackeval.tasks.retrieval.metrics import judgments_text, ranking_columns
from trackeval.tasks.spec import Imported


def read_rankings(path: Path, qrels: str | None) -> Imported:
    """Score every judged query, as `trec_eval -c` does: one that the run lacks scores 0."""
    if qrels is None:
        raise UsageError("A TREC run needs its judgments. Name them with --qrels.")
    scores, judged = read_trec_run(path), read_qrels(Path(qrels))
    doubts = missing_queries(path, scores, Path(qrels), judged)
    rankings = [in_trec_order(scores.get(query, {})) for query in judged]
    labels = {"id": list(judged), "label_name": [judgments_text(each) for each in judged.values()]}
    table = pa.table(labels | ranking_columns(rankings, list(judged.values())))
    return Imported(table, "retrieval", warnings=[*doubts])


def in_trec_order(scores: Mapping[str, float]) -> list[str]:
    """Rank documents as trec_eval does: by score in fp32, and then by id, both descending."""
    return sorted(scores, key=lambda name: (float(np.float32(scores[name])), name), reverse=True)


def missing_queries(
    path: Path, scores: Mapping[str, Mapping[str, float]], qrels: Path, judged: Judgments
) -> list[Doubt]:
    """Check that a run and its judgments belong together."""
    both = [(judged[query].keys(), scores[query].keys()) for query in judged if query in scores]
    for wanted, given in [(judged.keys(), scores.keys()), *both]:
        refuse_respelled(path, wanted - given, given - wanted)
    if len(absent := [name for name in judged if name not in scores]) == len(judged):
        raise TrackevalError(f"{path}: has none of the queries in {qrels}. Check the judgments.")
    missing = Doubt(
        "missing-data",
        f"{len(absent)} judged queries are not in the run and score 0: {listing(absent, 3)}. Check "
        "that the file is whole, and that the judgments are of the split that was searched.",
    )
    return [missing] if absent else []
