"""Calling a model that gives a row of scores for each sample, whatever it takes and returns."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.config.data_options import InputPreprocess
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import in_batches
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.tasks.common.images import ImagePreprocessor
from trackeval.tasks.common.inputs import BatchMaker, TensorInputs, TextInputs
from trackeval.tasks.common.last_operations import operations_after_last_layer

_LABEL_PARAMETERS = ("labels", "label", "targets", "target", "y")


class HeadPredictor(Predictor):
    """Predicts `scores`, a row for each input."""

    def __init__(
        self, model: LoadedModel, preprocess: InputPreprocess, runtime: Runtime, takes: str | None
    ) -> None:
        """`takes` is `images`, `texts` or `tensors`; if None, the model's arguments tell."""
        super().__init__(model, runtime)
        self._preprocess = preprocess
        parameters = _parameters(model.module)
        self._names = {p.name for p in parameters}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        self._required = [
            p.name for p in parameters if p.default is p.empty and p.kind not in variable
        ]
        self.takes = takes or ("texts" if "input_ids" in self._names else "images")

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

    def probe(self, examples: Sequence[Any]) -> int | None:
        """Return the number of outputs, and find whether the first input's depend on the others."""
        return self._probed_scores(examples, self._first_piece(examples)).shape[1]

    def predict(self, inputs: Sequence[Any], labels: Sequence[int] | None = None) -> Predictions:
        """`labels` are for a model whose `forward` requires them."""
        notes = Counter[str]()
        outputs, size = self._outputs(inputs, labels, notes)
        scores = torch.cat([scores_of(output, size) for output in outputs])
        return Predictions({"scores": scores}, outputs[0] if len(outputs) == 1 else outputs, notes)

    def _probed_scores(self, examples: Sequence[Any], piece: tuple[Any, int]) -> Tensor:
        if self.recipe.preprocess.get("resize") == "none":
            self.card.image_size = list(self.images.pixels(examples[0]).shape[-2:])
        scores = scores_of(*piece).float().clone()
        check_independence(self, scores[0], lambda: self._alone(examples[0]))
        return scores

    def _last_operations(self, example: Any) -> set[str] | None:
        if self.runtime.group.mesh is not None:
            return None
        return operations_after_last_layer(self.model.module, lambda: self._alone(example))

    def _alone(self, example: Any) -> Tensor:
        return scores_of(*self._first_piece([example])).float().clone()[0]

    def _first_piece(self, inputs: Sequence[Any]) -> tuple[Any, int]:
        """The output, and the number of samples that it is for."""
        pieces = self.batch_maker.collate(inputs, Counter())
        samples = len(inputs) // len(pieces)
        return self._call(pieces[0], [0] * samples), samples

    def _outputs(
        self, inputs: Sequence[Any], labels: Sequence[int] | None, notes: Counter[str]
    ) -> tuple[list[Any], int]:
        """What the model returns for each piece of the batch, and the size of a piece."""
        # A batch's mean loss tells nothing about its samples.
        if self.card.hides_scores or self.card.one_at_a_time:
            pieces = [self.batch_maker.collate([each], notes)[0] for each in inputs]
        else:
            pieces = self.batch_maker.collate(inputs, notes)
        size = len(inputs) // len(pieces)
        return list(map(self._call, pieces, in_batches(labels or [0] * len(inputs), size))), size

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


def scores_of(output: Any, samples: int) -> Tensor:
    """Find the class scores in a model's output, as a row for each sample."""
    if isinstance(output, Mapping):
        named = [output[key] for key in ("logits", "output", "out", "scores") if key in output]
        output = named[0] if named else list(output.values())
    if isinstance(output, tuple | list):  # Such as (loss, logits) or (logits, features).
        tensors = [item for item in output if isinstance(item, Tensor) and item.ndim]
        tables = [item for item in tensors if item.ndim == 2]
        if len(tables) > 1:
            raise TrackevalError(
                f"The model returned several outputs that could be class scores, of the shapes "
                f"{[list(each.shape) for each in tables]}. Return only the logits, or a mapping "
                "with `logits`."
            )
        output = next(iter(tables or tensors), None)
    output = getattr(output, "logits", output)
    if isinstance(output, Tensor) and output.is_floating_point():
        if output.numel() == samples:
            return output.reshape(-1, 1)
        if output.ndim == 1 and samples == 1:  # The model ends in `squeeze()`.
            return output[None]
        if output.ndim >= 2 and len(output) == samples and output.shape[2:].numel() == 1:
            return output.flatten(1)
    got = f"{output.dtype} {list(output.shape)}" if isinstance(output, Tensor) else "no tensor"
    raise TrackevalError(
        f"The model returned {got} for {samples} sample(s), not one row of scores for "
        "each. Check the model and `task`."
    )
