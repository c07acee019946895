"""A model with one logit for each label, and its threshold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...predict.errors import TrackevalError
from ...predict.head import SET_OUTPUTS, HeadPredictor
from ...predict.predictor import Predictions
from ...predict.recipe import Recipe
from ...predict.thresholds import labels_chosen, sigmoid
from ...predict.user import UserPredictor, probabilities

_LEAST, _MOST = 2.0**-126, 1 - 2.0**-25  # What fp32 can tell from 0 and from 1.


class Labeller(HeadPredictor):
    """Predicts the labels that reach the threshold, the most probable first, and all `logits`."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        logits = _as_logits(columns["scores"].float(), self.recipe.outputs or "logits")
        return _decided(logits, self.recipe)


class UserLabeller(UserPredictor):
    """Decides as `Labeller` does, from the `probabilities` of all labels."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        found = probabilities(columns["answers"], self.recipe.classes or [])
        return _decided(_as_logits(found, "probabilities"), self.recipe)


def _decided(logits: Tensor, recipe: Recipe) -> Predictions:
    values, names = logits.double().numpy(), np.array(recipe.classes, object)
    counts = labels_chosen(values, recipe.threshold).sum(1)
    ranked = np.argsort(-values, 1, kind="stable")
    chosen = [order[:count] for order, count in zip(ranked, counts, strict=True)]
    return {
        "labels": [names[each] for each in chosen],
        "probabilities": [p[each] for p, each in zip(sigmoid(values), chosen, strict=True)],
        "logits": logits,
    }


def _as_logits(scores: Tensor, outputs: str) -> Tensor:
    if outputs == "logits":
        return scores
    shares = scores.double() if outputs == "probabilities" else scores.double().exp()
    if ((shares < 0) | (shares > 1 + 1e-6)).any():
        raise TrackevalError(f"The model's outputs are not {outputs}. {SET_OUTPUTS}")
    return torch.logit(shares.clamp(_LEAST, _MOST)).float()
