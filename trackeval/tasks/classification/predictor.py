"""A classifier's answer, whatever kind of outputs it has, at its decision threshold."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...predict.errors import TrackevalError
from ...predict.head import SET_OUTPUTS, HeadPredictor, Piece
from ...predict.predictor import Outputs, Predictions
from ...predict.recipe import Recipe
from ...predict.thresholds import decide
from ...predict.user import UserPredictor, probabilities

_SUM_TOLERANCE = 2e-2  # Of half precision.
_LEAST = 2.0**-126  # fp32's least normal number.


class Classifier(HeadPredictor):
    """Predicts a `label` with its `confidence`, its index as `prediction`, and all `logits`.

    A model that hides its scores gives each sample's `loss` and `accuracy` instead.
    """

    def forward(self, batch: list[Piece]) -> Outputs:
        if not self.recipe.hides_scores:
            return super().forward(batch)
        outputs = list(map(self.call, batch))
        pairs = [loss_and_accuracy(output) or (math.nan, math.nan) for output in outputs]
        loss, accuracy = torch.tensor(pairs, dtype=torch.float64).unbind(1)
        return Outputs({"loss": loss, "accuracy": accuracy}, outputs)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        if self.recipe.hides_scores:
            return columns
        logits = as_logits(columns["scores"], self.recipe.outputs or "logits")
        return _decided(logits.double(), self.recipe)


class UserClassifier(UserPredictor):
    """Decides as `Classifier` does, from the `probabilities` of all classes."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        found = probabilities(columns["answers"], self.recipe.classes or [])
        if not sum_to_one(found):
            raise TrackevalError(
                "load.predictor's function gave `probabilities` that do not sum to 1. Give one "
                "for every class, or set `task: multi-label`."
            )
        return _decided(found.clamp(min=_LEAST).log(), self.recipe)


def _decided(logits: Tensor, recipe: Recipe) -> Predictions:
    """Choose each sample's class, by the threshold if there is one. Ties go to the lower index."""
    names = recipe.classes or []
    if recipe.threshold is None:
        confidence = logits.log_softmax(1).amax(1).exp()
        found = {"prediction": logits.argmax(1).numpy(), "confidence": confidence.numpy()}
    else:
        log_odds = (logits[:, 1] - logits[:, 0]).numpy()
        found = decide(log_odds, names.index(str(recipe.positive)), recipe.threshold)
    labels = [names[index] for index in found["prediction"].tolist()]
    return {"label": labels, "logits": logits, **found}


def loss_and_accuracy(output: Any) -> tuple[float, float] | None:
    """Return a batch's loss and accuracy, if the model gives those in place of class scores."""
    if isinstance(output, Mapping) and "logits" not in output:
        output = (output.get("loss"), output.get("accuracy", output.get("acc")))
    if not isinstance(output, tuple | list) or len(output) != 2:
        return None
    single = all(
        isinstance(x, int | float) or (isinstance(x, Tensor) and x.ndim < 2 and x.numel() == 1)
        for x in output
    )
    return (float(output[0]), float(output[1])) if single else None


def as_logits(scores: Tensor, outputs: str) -> Tensor:
    """Turn a model's outputs into logits. A single output is that of the second of two classes."""
    if outputs != "logits":
        probabilities = scores.float() if outputs == "probabilities" else scores.float().exp()
        is_valid = not ((probabilities < 0) | (probabilities > 1 + 1e-6)).any()
        if not is_valid or (scores.shape[1] > 1 and not sum_to_one(probabilities)):
            raise TrackevalError(
                f"The model's outputs are not {outputs}: they would lie outside 0 to 1, or not "
                f"sum to 1. {SET_OUTPUTS}"
            )
        scores = probabilities.clamp(min=_LEAST).log() if outputs == "probabilities" else scores
        if scores.shape[1] == 1:  # Above 1 - 2**-25, fp32 rounds a probability to 1.
            return torch.cat([(1 - probabilities).clamp(min=2.0**-25).log(), scores.float()], 1)
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


def sum_to_one(probabilities: Tensor) -> bool:
    """Whether each row sums to 1. NaN passes, and is left for the check that names its sample."""
    return not ((probabilities.sum(1) - 1).abs() > _SUM_TOLERANCE).any()
