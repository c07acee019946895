"""A classifier's answers as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

import torch

from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.classification.predictor import Classifier
from trackeval.tasks.classification.thresholds import decided
from trackeval.tasks.common.serving import Row, head_outputs, samples_at_hand


def answer(classifier: Classifier, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    logits, names = head_outputs(classifier, card, rows, "logits"), card.recipe.classes or []
    chosen = _chosen(logits, card)
    confidence = logits.softmax(1)[range(len(rows)), chosen]
    return [
        {"label": names[index], "confidence": value}
        for index, value in zip(chosen, confidence.tolist(), strict=True)
    ]


def reproduce(
    classifier: Classifier, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    found, names = Reproduction(), card.recipe.classes or []
    for record, row in samples_at_hand(run, "confidence"):  # A change shows soonest in the unsure.
        logits, recorded = head_outputs(classifier, card, [row], "logits"), record["prediction"]
        now, (chosen,) = logits.softmax(1)[0].tolist(), _chosen(logits, card)
        # Another answer is no fault where the two are as good as tied.
        lead = now[chosen] - now[recorded]
        if card.recipe.threshold is not None and chosen != recorded:
            lead = now[names.index(card.recipe.extra("positive"))] - card.recipe.threshold
        found.samples += 1
        if not (abs(now[recorded] - record["confidence"]) <= tolerance and abs(lead) <= tolerance):
            found.differences.append(
                f"sample {record['id']} gets {names[chosen]} at {now[chosen]:.4f}, but the run "
                f"has {names[recorded]} at {record['confidence']:.4f}"
            )
    return found


def _chosen(logits: torch.Tensor, card: ModelCard) -> list[int]:
    at_threshold = decided(card.recipe, (logits[:, 1] - logits[:, 0]).numpy())
    return list(at_threshold.get("prediction", logits.argmax(1)).tolist())
