"""Tags as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.serving import Row, reproduce_number
from trackeval.tasks.token_classification.predictor import Tagger


def answer(tagger: Tagger, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """A text's words are what stands between its spaces."""
    sentences, names = [row["text"].split() for row in rows], card.recipe.classes or []
    found = tagger.predict([words or ["."] for words in sentences]).columns
    tagger.runtime.require_finite(found["confidence"], [row["id"] for row in rows])
    answers = []
    for words, chances in zip(sentences, found["probabilities"], strict=True):
        confidences, numbers = (each.tolist() for each in chances[: len(words)].max(1))
        answers.append(
            {"words": words, "tags": [names[n] for n in numbers], "confidences": confidences}
        )
    return answers


def reproduce(tagger: Tagger, card: ModelCard, run: StoredRun, tolerance: float) -> Reproduction:
    def both(record: Row, _: Row) -> tuple[float, float]:
        (chances,) = tagger.predict([record["words"]]).columns["probabilities"]
        recorded = list(map((card.recipe.classes or []).index, record["tags"]))
        return float(chances[range(len(recorded)), recorded].mean()), record["confidence"]

    return reproduce_number(run, "the mean probability of its tags", both, tolerance)
