"""From a classifier's output to its records."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch


def loss_and_accuracy(output: Any) -> tuple[float, float] | None:
    """Some models return these two numbers for a batch, and no class scores."""
    if isinstance(output, Mapping) and "logits" not in output:
        output = (output.get("loss"), output.get("accuracy", output.get("acc")))
    if not isinstance(output, tuple | list) or len(output) != 2:
        return None
    single = all(
        isinstance(x, int | float) or (isinstance(x, Tensor) and x.ndim < 2 and x.numel() == 1)
        for x in output
    )
    return (float(output[0]), float(output[1])) if single else None


def score_predictions(batch: Batch, predictions: Mapping[str, Tensor]) -> dict[str, Any]:
    if "logits" in predictions:
        return classification_columns(predictions["logits"], batch)
    if not all(accuracy in (0, 1, 100) for accuracy in predictions["accuracy"].tolist()):
        raise TrackevalError(
            "The model returns two numbers, but for one sample the second is not an accuracy "
            "of 0 or 1. Return (loss, accuracy), or the logits."
        )
    return {"loss": predictions["loss"], "correct": predictions["accuracy"] > 0}


def classification_columns(logits: Tensor, batch: Batch) -> dict[str, Any]:
    """Ties go to the lower index, in the prediction and in the rank alike."""
    logits = logits.double()
    label = torch.tensor([row["label"] for row in batch.rows])[:, None]
    own = logits.gather(1, label)
    ahead = (logits > own) | ((logits == own) & (torch.arange(logits.shape[1]) < label))
    log_probabilities = logits.log_softmax(1)
    columns = {
        "prediction": logits.argmax(1),
        "loss": 0.0 - log_probabilities.gather(1, label)[:, 0],
        "confidence": log_probabilities.amax(1).exp(),
        "rank": ahead.sum(1) + 1,
    }
    if logits.shape[1] == 2:
        columns["score"] = logits[:, 1] - logits[:, 0]  # Log-odds: a probability would saturate.
    return {name: column.numpy() for name, column in columns.items()}
