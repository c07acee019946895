"""Deciding at a threshold, as a served model does and as stored records are decided again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def probability(log_odds: Floats, positive: int) -> Floats:
    """Return the positive class's probability, from the second class's log-odds."""
    return sigmoid(log_odds if positive else -log_odds)


def decide(log_odds: Floats, positive: int, threshold: float) -> dict[str, NDArray[Any]]:
    """The `prediction` and its own probability, which a threshold can put below a half."""
    prediction = np.where(probability(log_odds, positive) >= threshold, positive, 1 - positive)
    confidence = probability(np.where(prediction, log_odds, -log_odds), 1)
    return {"prediction": prediction, "confidence": confidence}


def labels_chosen(logits: NDArray[Any], threshold: float | None) -> NDArray[np.int8]:
    """Flag each label whose logit reaches the threshold."""
    chosen = logits > 0 if threshold is None else sigmoid(logits.astype(np.float64)) >= threshold
    return chosen.astype(np.int8)
