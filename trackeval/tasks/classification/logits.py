"""From a classifier's output to its records."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch


def scores_of(output: Any, samples: int) -> Tensor:
    """Find the class scores in a model's output, as a row for each sample."""
    if isinstance(output, Mapping):
        named = [output[key] for key in ("logits", "output", "out", "scores") if key in output]
        output = named[0] if named else list(output.values())
    if isinstance(output, tuple | list):  # Such as (loss, logits) or (logits, features).
        tensors = [item for item in output if isinstance(item, Tensor) and item.ndim]
        tables = [item for item in tensors if item.ndim == 2]
        if len(tables) > 1:
            raise TrackevalError(
                f"The model returned several outputs that could be class scores, of the shapes "
                f"{[list(each.shape) for each in tables]}. Return only the logits, or a mapping "
                "with `logits`."
            )
        output = next(iter(tables or tensors), None)
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor) and output.is_floating_point():
        if output.numel() == samples:
            return output.reshape(-1, 1)
        if output.ndim == 1 and samples == 1:  # The model ends in `squeeze()`.
            return output[None]
        if output.ndim >= 2 and len(output) == samples and output.shape[2:].numel() == 1:
            return output.flatten(1)
    got = f"{output.dtype} {list(output.shape)}" if isinstance(output, Tensor) else "no tensor"
    raise TrackevalError(
        f"The model returned {got} for {samples} sample(s), not one row of class scores for "
        "each. Check the model and `task`."
    )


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
