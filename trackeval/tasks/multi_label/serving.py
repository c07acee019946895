"""Sets of labels as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.stats.thresholds import sigmoid
from trackeval.tasks.common.serving import Row, head_outputs, reproduce_number
from trackeval.tasks.multi_label.predictor import Labeller
from trackeval.tasks.multi_label.scoring import decide


def answer(labeller: Labeller, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The labels that reach the threshold, the most probable first."""
    names, answers = card.recipe.classes or [], []
    for logits in head_outputs(labeller, card, rows, "logits").numpy():
        order = np.argsort(-logits, kind="stable")[: decide(logits, card.recipe.threshold).sum()]
        chances = sigmoid(logits[order]).tolist()
        answers.append({"labels": [names[n] for n in order], "probabilities": chances})
    return answers


def reproduce(
    labeller: Labeller, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    order = [(card.recipe.classes or []).index(name) for name in run.classes]

    def both(record: Row, row: Row) -> tuple[float, float]:
        now = sigmoid(head_outputs(labeller, card, [row], "logits").numpy()[0, order])
        then = sigmoid(np.array(record["logits"]))
        furthest = np.abs(now - then).argmax()
        return now[furthest], then[furthest]

    return reproduce_number(run, "a label's probability", both, tolerance)
