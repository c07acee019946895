"""What all of classification's data sets share: their classes, and scoring against labels."""

import math
from collections.abc import Mapping
from typing import Any

from trackeval.evaluation.dataset import Batch, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.stats.metric import SHARE, Metric
from trackeval.tasks.classification.classes import Classes
from trackeval.tasks.classification.logits import score_predictions
from trackeval.tasks.classification.predictor import Classifier


class Labelled(Dataset):
    """A data set whose records have a `label`: the index of one of the model's classes."""

    def set_classes(self, classes: Classes, predictor: Classifier, outputs: int | None) -> None:
        """A model that hides its `outputs` has two metrics and no confusion matrix."""
        predictor.recipe.classes = classes.names
        self.info.manifest = {"classes": classes.names, "class_titles": classes.titles}
        self.info.settings += classes.settings
        self.info.warnings += classes.warnings
        if outputs is None:
            self.info.protocol = {"kind": "own"}
            self.info.custom_metrics = [
                Metric.mean("accuracy", "correct", higher_is_better=True, bounds=SHARE),
                Metric.mean("loss", higher_is_better=False, bounds=(0, math.inf)),
            ]

    def predict(self, predictor: Classifier, batch: Batch) -> Predictions:
        return predictor.predict(batch.inputs, [row["label"] for row in batch.rows])

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        return score_predictions(batch, predictions)
