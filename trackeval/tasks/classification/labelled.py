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
from trackeval.tasks.classification.thresholds import decided, positive_class


class Labelled(Dataset):
    """A data set whose records have a `label`: the index of one of the model's classes."""

    def set_classes(self, classes: Classes, predictor: Classifier, outputs: int | None) -> None:
        """A model that hides its `outputs` has two metrics and no confusion matrix."""
        self._recipe, self._recipe.classes = predictor.recipe, classes.names
        self.info.manifest = {"classes": classes.names, "class_titles": classes.titles}
        if predictor.positive:
            predictor.positive = positive_class(predictor.positive, classes.names, classes.index)
            self.info.manifest["positive"] = predictor.positive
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
        columns = score_predictions(batch, predictions)
        return columns | decided(self._recipe, columns["score"]) if "score" in columns else columns
