"""Calling a classifier, whatever it takes and returns."""

import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.errors import UsageError
from trackeval.evaluation.dataset import in_batches
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.tasks.classification.inputs import BatchMaker, TensorInputs, TextInputs
from trackeval.tasks.classification.logits import loss_and_accuracy, scores_of
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.outputs import (
    as_logits,
    find_outputs,
    operations_after_last_layer,
    refuse_other_problems,
)
from trackeval.tasks.common.images import ImagePreprocessor
from trackeval.utils.settings import ResolvedSetting

_LABEL_PARAMETERS = ("labels", "label", "targets", "target", "y")


class Classifier(Predictor):
    """Predicts `logits`. A model that hides them gives each sample's `loss` and `accuracy`."""

    def __init__(
        self, model: LoadedModel, options: ClassificationOptions, runtime: Runtime, takes: str
    ) -> None:
        super().__init__(model, runtime)
        self._preprocess, self.takes, self.positive = options.preprocess, takes, options.positive
        """The class that the binary metrics are of, if it is not the second."""
        if (recorded := model.checkpoint.recorded) and recorded.threshold is not None:
            self._decide_at(recorded.threshold, recorded.extra("positive"))
            self.positive = self.positive or recorded.extra("positive")
        if model.checkpoint.outputs:
            self.recipe.outputs = model.checkpoint.outputs
        parameters = _parameters(model.module)
        self._names = {p.name for p in parameters}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        self._required = [
            p.name for p in parameters if p.default is p.empty and p.kind not in variable
        ]

    @cached_property
    def images(self) -> ImagePreprocessor:
        return ImagePreprocessor(self, self._preprocess)

    @cached_property
    def texts(self) -> TextInputs:
        return TextInputs(self, self._preprocess.max_length)

    @cached_property
    def batch_maker(self) -> BatchMaker:
        """The one for the task's usual inputs. A data set that has others sets another."""
        if self.takes == "images":
            return self.images
        return self.texts if self.takes == "texts" else TensorInputs()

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
        if self.recipe.preprocess.get("resize") == "none":
            self.card.image_size = list(self.images.pixels(examples[0]).shape[-2:])
        output, samples = self._first_piece(examples)
        if loss_and_accuracy(output) is not None:
            self.card.hides_scores = True
            return None
        scores = scores_of(output, samples).float().clone()

        def alone() -> Tensor:
            return scores_of(*self._first_piece(examples[:1])).float().clone()[0]

        def last_operations() -> set[str] | None:
            if self.runtime.group.mesh is not None:
                return None
            return operations_after_last_layer(self.model.module, alone)

        check_independence(self, scores[0], alone)
        if checkpoint.outputs:
            self.settings.append(ResolvedSetting("outputs", checkpoint.outputs, "load.outputs"))
        elif (found := find_outputs(scores, last_operations)) != "logits":
            self.recipe.outputs = found
            self.settings.append(ResolvedSetting("outputs", found, "the model's last operation"))
        return max(2, scores.shape[1])

    def _first_piece(self, inputs: Sequence[Any]) -> tuple[Any, int]:
        """The output, and the number of samples that it is for."""
        pieces = self.batch_maker.collate(inputs, Counter())
        samples = len(inputs) // len(pieces)
        return self._call(pieces[0], [0] * samples), samples

    def predict(self, inputs: Sequence[Any], labels: Sequence[int] | None = None) -> Predictions:
        """`labels` are for a model whose `forward` requires them."""
        notes, labels = Counter[str](), labels or [0] * len(inputs)
        # A batch's mean loss tells nothing about its samples.
        if self.card.hides_scores or self.card.one_at_a_time:
            pieces = [self.batch_maker.collate([each], notes)[0] for each in inputs]
        else:
            pieces = self.batch_maker.collate(inputs, notes)
        size = len(inputs) // len(pieces)
        outputs = list(map(self._call, pieces, in_batches(labels, size)))
        if self.card.hides_scores:
            pairs = [loss_and_accuracy(output) or (math.nan, math.nan) for output in outputs]
            loss, accuracy = torch.tensor(pairs, dtype=torch.float64).unbind(1)
            return Predictions({"loss": loss, "accuracy": accuracy}, outputs, notes)
        scores = torch.cat([scores_of(output, size) for output in outputs])
        logits = as_logits(scores, self.recipe.outputs or "logits")
        return Predictions({"logits": logits}, outputs[0] if len(outputs) == 1 else outputs, notes)

    def _call(self, inputs: Any, labels: Sequence[int]) -> Any:
        inputs = self.runtime.move(inputs)
        named: dict[str, Any] = {}
        if isinstance(inputs, Mapping) and self._required[:1] not in (["batch"], ["sample"]):
            tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
            named = {n: v for n, v in tensors.items() if n in self._names}
            # A mapping's plain numbers are columns to slice on, unless the model asks for them.
            arrays = {n: v for n, v in tensors.items() if v.ndim > 1}
            if not named and len(arrays) == 1:
                inputs = next(iter(arrays.values()))
            elif named or (self._takes_any and not self._required):
                named, inputs = named | (arrays if self._takes_any else {}), ()
        positional = inputs if isinstance(inputs, tuple) else (inputs,)
        for name in self._required[len(positional) :]:
            if name not in named and (name in _LABEL_PARAMETERS or name == self._required[-1]):
                named[name] = self.runtime.move(torch.tensor(labels))
        return self.runtime.call(self.model.module, *positional, **named)


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(model.forward).parameters.values())
    except (TypeError, ValueError):  # TorchScript has no Python signature.
        return []
