"""`load.predictor`: a model that the user's own function runs, in whatever runtime."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .errors import TrackevalError, blamed_on
from .inputs import ImageKind, TensorKind, text_of
from .model import Model
from .predictor import Notes, Outputs, Predictor, Request
from .recipe import Recipe
from .transforms import Transform

Answer = Mapping[str, Any]


class UserFunction(nn.Module):
    """Stands for the model's module, and calls the function that the user's `load` returned."""

    def __init__(self, load: Callable[..., Any], checkpoint: Path, args: Mapping[str, Any]) -> None:
        super().__init__()
        with blamed_on(f"load.predictor, given {checkpoint},"):
            function = load(checkpoint, **args)
        if not callable(function):
            raise TrackevalError(
                f"load.predictor returned a {type(function).__name__}. Return a function that "
                "takes a list of inputs."
            )
        self.call = partial(function)  # Or a module would become ours, and be moved to a device.

    def forward(self, inputs: list[Any]) -> list[Answer]:
        found = self.call(inputs)
        answers = list(found) if np.iterable(found) else [found]
        if len(answers) != len(inputs) or not all(isinstance(x, Mapping) for x in answers):
            raise TrackevalError(
                f"load.predictor's function returned {found!r:.80} for {len(inputs)} input(s). "
                "Return a list with one mapping for each."
            )
        return answers


class UserPredictor(Predictor):
    """Gives the function PIL images, texts or arrays. Each task reads the `answers` in its way."""

    has_fast_path = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._inputs: ImageKind | TensorKind | None = None
        if recipe.takes == "images":
            decoding = {name: value for name, value in recipe.preprocess.items() if name != "input"}
            self.image_steps = Transform(resize="none", **decoding)
            self._inputs = ImageKind(model, self.image_steps)
        elif recipe.takes == "tensors":
            self._inputs = TensorKind(recipe)

    def input_of(self, request: Request) -> Any:
        if self._inputs:
            return self._inputs.of_request(request)
        return text_of(request, raw=self.recipe.raw_texts)

    def preprocess(self, given: Any) -> Any:
        return self._inputs.preprocess(given) if self._inputs else given

    def collate(self, prepared: Sequence[Any], notes: Notes) -> list[list[Any]]:
        inputs = list(map(_as_image if self.recipe.takes == "images" else _as_arrays, prepared))
        return [[each] for each in inputs] if self.recipe.one_at_a_time else [inputs]

    def forward(self, batch: list[list[Any]]) -> Outputs:
        answers = [each for piece in batch for each in self.runtime.call(self.model.module, piece)]
        return Outputs({"answers": answers}, answers)


def entry(answer: Answer, name: str) -> Any:
    if name not in answer:
        raise TrackevalError(
            f"load.predictor's function gave {list(answer)!r:.80}, but this task needs `{name}`. "
            "Return the task's served columns."
        )
    return answer[name]


def numbers(values: Any, name: str, *shape: int) -> Tensor:
    """Copy an array, a tensor or a list to the host, in that shape. -1 stands for any length."""
    try:
        if isinstance(values, Tensor):
            return values.detach().to("cpu", torch.float64, copy=True).reshape(shape)
        return torch.from_numpy(np.array(values, np.float64).reshape(shape))
    except (TypeError, ValueError, RuntimeError):
        wanted = f"numbers of the shape {list(shape)}" if shape else "one number"
        raise TrackevalError(
            f"load.predictor's function gave {values!r:.80} as `{name}`. Give {wanted}."
        ) from None


def number_each(answers: Sequence[Answer], name: str) -> Tensor:
    return torch.stack([numbers(entry(each, name), name) for each in answers])


def probabilities(answers: Sequence[Answer], classes: list[str]) -> Tensor:
    """Return a row for each answer, from a list in the classes' order or a mapping by name."""
    rows = []
    for given in (entry(each, "probabilities") for each in answers):
        if isinstance(given, Mapping):
            by_name = {str(name): value for name, value in given.items()}
            if by_name.keys() != set(classes):
                raise TrackevalError(
                    f"load.predictor's function gave probabilities for {list(by_name)!r:.80}, but "
                    f"the classes are {classes!r:.80}. Give one for each class, by those names."
                )
            given = [float(by_name[name]) for name in classes]
        rows.append(numbers(given, "probabilities", len(classes)))
    if (((found := torch.stack(rows)) < 0) | (found > 1 + 1e-6)).any():
        raise TrackevalError(
            "load.predictor's function gave `probabilities` outside 0 to 1. If they are logits, "
            "apply the softmax or the sigmoid."
        )
    return found


def _as_image(pixels: Tensor) -> Image.Image:
    if pixels.dtype != torch.uint8:
        raise TrackevalError(
            "load.predictor's function takes PIL images, but the data set gives prepared tensors. "
            "Remove the data set's transform."
        )
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_arrays(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return value.numpy().copy() if isinstance(value, Tensor) else value
