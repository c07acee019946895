"""Calling a model that gives a row of scores for each sample, whatever it takes and returns."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .errors import TrackevalError
from .inputs import ImageKind, input_kind
from .model import Model
from .predictor import Notes, Outputs, Predictor, Request
from .recipe import Recipe

SET_OUTPUTS = "Set load.outputs to logits, probabilities or log_probabilities."
ACTIVATIONS = {
    kind.__name__: kind() for kind in (nn.Identity, nn.Sigmoid, nn.Tanh, nn.ReLU, nn.Softplus)
}
_LABEL_PARAMETERS = ("labels", "label", "targets", "target", "y")


class WithLabel(NamedTuple):
    """The input of a model whose `forward` requires a label too. Any other input is given 0."""

    input: Any
    label: int


class Piece(NamedTuple):
    """The samples of one call of the model."""

    inputs: Any
    labels: Sequence[int]


class HeadPredictor(Predictor):
    """Predicts `scores`, a row for each image, text or tensor."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.inputs = input_kind(model, recipe)
        self.image_steps = self.inputs.steps if isinstance(self.inputs, ImageKind) else None
        parameters = parameters_of(model.module)
        self._names = {p.name for p in parameters}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        variable = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        self._required = [
            p.name for p in parameters if p.default is p.empty and p.kind not in variable
        ]

    @property
    def may_require_label(self) -> bool:
        return len(self._required) > 1 or any(n in _LABEL_PARAMETERS for n in self._required)

    def input_of(self, request: Request) -> Any:
        return self.inputs.of_request(request)

    def lengths(self, texts: Sequence[Any]) -> list[int]:
        return self.model.tokenizer(self.recipe.preprocess["max_length"]).lengths(texts)

    def preprocess(self, given: Any) -> Any:
        if isinstance(given, WithLabel):
            return WithLabel(self.inputs.preprocess(given.input), given.label)
        return self.inputs.preprocess(given)

    def collate(self, prepared: Sequence[Any], notes: Notes) -> list[Piece]:
        inputs, labels = prepared, [0] * len(prepared)
        if isinstance(prepared[0], WithLabel):
            inputs, labels = [each.input for each in prepared], [each.label for each in prepared]
        # A batch's mean loss tells nothing about its samples.
        if self.recipe.hides_scores or self.recipe.one_at_a_time:
            pieces = [self.inputs.collate([each], notes)[0] for each in inputs]
        else:
            pieces = self.inputs.collate(inputs, notes)
        size = len(inputs) // len(pieces)
        return [Piece(each, labels[n * size : (n + 1) * size]) for n, each in enumerate(pieces)]

    def forward(self, batch: list[Piece]) -> Outputs:
        outputs = list(map(self.call, batch))
        scores = torch.cat([scores_of(output, len(batch[0].labels)) for output in outputs])
        return Outputs({"scores": scores}, outputs[0] if len(outputs) == 1 else outputs)

    def call(self, piece: Piece) -> Any:
        """Give the model the piece in the way that its parameters ask for."""
        inputs = self.runtime.move(piece.inputs)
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
                named[name] = self.runtime.move(torch.tensor(piece.labels))
        return self.runtime.call(self.model.module, *positional, **named)


def parameters_of(model: nn.Module) -> list[inspect.Parameter]:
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
