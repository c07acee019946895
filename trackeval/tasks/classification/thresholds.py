"""A binary classifier's positive class, and its decisions at a threshold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import UsageError, suggestion
from trackeval.predict.recipe import Recipe
from trackeval.stats.metric import Floats
from trackeval.stats.thresholds import sigmoid


def probability(log_odds: Floats, positive: int) -> Floats:
    """Of the positive class, from the second class's log-odds."""
    return sigmoid(log_odds if positive else -log_odds)


def decide(log_odds: Floats, positive: int, threshold: float) -> dict[str, NDArray[Any]]:
    """The `prediction` and its own probability, which a threshold can put below a half."""
    prediction = np.where(probability(log_odds, positive) >= threshold, positive, 1 - positive)
    confidence = probability(np.where(prediction, log_odds, -log_odds), 1)
    return {"prediction": prediction, "confidence": confidence}


def decided(recipe: Recipe, log_odds: Floats) -> dict[str, NDArray[Any]]:
    """Nothing, if the recipe has no threshold."""
    if recipe.threshold is None:
        return {}
    classes, positive = recipe.classes or [], recipe.extra("positive")
    if positive not in classes:
        raise UsageError(
            f"The checkpoint's threshold is for the class {positive!r}, which data.classes lacks. "
            "Use its own names, or set evaluate.threshold."
        )
    return decide(log_odds, classes.index(positive), recipe.threshold)


def positive_class(named: str, classes: list[str], labels: Mapping[str, int]) -> str:
    """`data.positive` may be the class's name, or its label as the data writes it."""
    if len(classes) != 2:
        raise UsageError(
            f"data.positive is for two classes, but there are {len(classes)}. Remove it."
        )
    if named not in classes and named not in labels:
        raise UsageError(f"data.positive: no class is {named!r}. {suggestion(named, classes)}")
    return named if named in classes else classes[labels[named]]
