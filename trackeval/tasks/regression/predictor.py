"""A model whose one output is the prediction itself."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ...predict.head import HeadPredictor
from ...predict.predictor import Predictions
from ...predict.user import UserPredictor, number_each

ACTIVATIONS = {
    kind.__name__: kind() for kind in (nn.Identity, nn.Sigmoid, nn.Tanh, nn.ReLU, nn.Softplus)
}


class Regressor(HeadPredictor):
    """Predicts a number for each input."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        activation = ACTIVATIONS[self.recipe.activation or "Identity"]
        return {"prediction": activation(columns["scores"][:, 0].double())}


class UserRegressor(UserPredictor):
    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return {"prediction": number_each(columns["answers"], "prediction")}
