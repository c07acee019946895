"""Calling a classifier, whatever it takes and returns."""

import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.evaluation.dataset import in_batches
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import repeatability_warnings
from trackeval.loading.checkpoint import LoadedModel
from trackeval.tasks.classification.inputs import BatchMaker, TensorInputs, TextInputs
from trackeval.tasks.classification.logits import logits_of, loss_and_accuracy
from trackeval.tasks.classification.options import ClassifierPreprocess
from trackeval.tasks.common.images import ImagePreprocessor

_LABEL_PARAMETERS = ("labels", "label", "targets", "target", "y")


class Classifier(Predictor):
    """Predicts `logits`. A model that hides them gives each sample's `loss` and `accuracy`."""

    def __init__(
        self, model: LoadedModel, preprocess: ClassifierPreprocess, runtime: Runtime, takes: str
    ) -> None:
        super().__init__(model, runtime)
        self._preprocess, self.takes = preprocess, takes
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

    def probe(self, example: Any) -> int | None:
        """Return the number of classes, if the model shows it, from two passes over one input."""
        pieces = self.batch_maker.collate([example] * 2, Counter())
        if self.recipe.preprocess.get("resize") == "none":
            self.card.image_size = list(example.shape[-2:])
        labels = [0, 0] if len(pieces) == 1 else [0]
        output = self._call(pieces[0], labels)
        if loss_and_accuracy(output) is not None:
            self.card.hides_scores = True
            return None
        first = logits_of(output, len(labels)).float().clone()
        output = self._call(self.batch_maker.collate([example] * 2, Counter())[0], labels)
        second = logits_of(output, len(labels)).float()
        self.warnings += repeatability_warnings(first, second, self.runtime.precision)
        return first.shape[1]

    def predict(self, inputs: Sequence[Any], labels: Sequence[int] | None = None) -> Predictions:
        """`labels` are for a model whose `forward` requires them."""
        notes, labels = Counter[str](), labels or [0] * len(inputs)
        if self.card.hides_scores:  # A batch's mean tells nothing about its samples.
            pieces = [self.batch_maker.collate([each], notes)[0] for each in inputs]
        else:
            pieces = self.batch_maker.collate(inputs, notes)
        size = len(inputs) // len(pieces)
        outputs = list(map(self._call, pieces, in_batches(labels, size)))
        if self.card.hides_scores:
            pairs = [loss_and_accuracy(output) or (math.nan, math.nan) for output in outputs]
            loss, accuracy = torch.tensor(pairs, dtype=torch.float64).unbind(1)
            return Predictions({"loss": loss, "accuracy": accuracy}, outputs, notes)
        logits = torch.cat([logits_of(output, size) for output in outputs])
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
