"""A classifier's logits, whatever kind of outputs it has, and its decision threshold."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from trackeval.errors import UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.classification.logits import loss_and_accuracy
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.outputs import as_logits, find_outputs, refuse_other_problems
from trackeval.tasks.common.head import HeadPredictor


class Classifier(HeadPredictor):
    """Predicts `logits`. A model that hides them gives each sample's `loss` and `accuracy`."""

    def __init__(
        self, model: LoadedModel, options: ClassificationOptions, runtime: Runtime, takes: str
    ) -> None:
        super().__init__(model, options.preprocess, runtime, takes)
        self.positive = options.positive
        """The class that the binary metrics are of, if it is not the second."""
        if (recorded := model.checkpoint.recorded) and recorded.threshold is not None:
            self._decide_at(recorded.threshold, recorded.extra("positive"))
            self.positive = self.positive or recorded.extra("positive")
        if model.checkpoint.outputs:
            self.recipe.outputs = model.checkpoint.outputs

    def set_threshold(self, value: float | None) -> None:
        classes = self.recipe.classes or []
        if len(classes) != 2 or self.card.hides_scores:
            raise UsageError(
                "evaluate.threshold is for a classifier that gives scores for two classes, but "
                f"this one has {len(classes)}. Remove it."
            )
        self._decide_at(value, self.positive or classes[1])

    def _decide_at(self, threshold: float | None, positive: str) -> None:
        self.recipe.threshold, self.recipe.positive = threshold, positive  # type: ignore[attr-defined]

    def probe(self, examples: Sequence[Any]) -> int | None:
        """Find out what the outputs are, and whether the first input's depend on the others.

        Returns the number of classes, if the model shows it.
        """
        checkpoint = self.model.checkpoint
        if not checkpoint.outputs:
            refuse_other_problems(checkpoint)
        piece = self._first_piece(examples)
        if loss_and_accuracy(piece[0]) is not None:
            self.card.hides_scores = True
            return None
        scores = self._probed_scores(examples, piece)
        if checkpoint.outputs:
            self.settings.append(ResolvedSetting("outputs", checkpoint.outputs, "load.outputs"))
        elif (
            found := find_outputs(scores, lambda: self._last_operations(examples[0]))
        ) != "logits":
            self.recipe.outputs = found
            self.settings.append(ResolvedSetting("outputs", found, "the model's last operation"))
        return max(2, scores.shape[1])

    def predict(self, inputs: Sequence[Any], labels: Sequence[int] | None = None) -> Predictions:
        if self.card.hides_scores:
            outputs, _ = self._outputs(inputs, labels, notes := Counter[str]())
            pairs = [loss_and_accuracy(output) or (math.nan, math.nan) for output in outputs]
            loss, accuracy = torch.tensor(pairs, dtype=torch.float64).unbind(1)
            return Predictions({"loss": loss, "accuracy": accuracy}, outputs, notes)
        found = super().predict(inputs, labels)
        found.columns = {
            "logits": as_logits(found.columns["scores"], self.recipe.outputs or "logits")
        }
        return found
