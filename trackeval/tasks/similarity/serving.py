"""Similarities as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

from trackeval.errors import UsageError
from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.encoder import Encoder
from trackeval.tasks.common.serving import Row, reproduce_number
from trackeval.tasks.similarity.data import similarities


def answer(encoder: Encoder, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    if alone := [row["id"] for row in rows if "text_pair" not in row]:
        raise UsageError(f"Input {alone[0]} has no text_pair. Give two texts to compare.")
    pairs = [(row["text"].strip(), row["text_pair"].strip()) for row in rows]
    found = similarities(encoder, pairs, [row["id"] for row in rows])
    return [{"similarity": value} for value in found.columns["prediction"].tolist()]


def reproduce(encoder: Encoder, card: ModelCard, run: StoredRun, tolerance: float) -> Reproduction:
    def both(record: Row, row: Row) -> tuple[float, float]:
        return answer(encoder, card, [row])[0]["similarity"], record["prediction"]

    return reproduce_number(run, "the similarity", both, tolerance)
