"""A model whose one output is the prediction itself."""

from collections.abc import Mapping
from typing import Any

from ...predict.head import ACTIVATIONS, HeadPredictor
from ...predict.predictor import Predictions
from ...predict.user import UserPredictor, number_each


class Regressor(HeadPredictor):
    """Predicts a number for each input."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        activation = ACTIVATIONS[self.recipe.activation or "Identity"]
        return {"prediction": activation(columns["scores"][:, 0].double())}


class UserRegressor(UserPredictor):
    """Reads the `prediction` that the user's function gives each input."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return {"prediction": number_each(columns["answers"], "prediction")}
