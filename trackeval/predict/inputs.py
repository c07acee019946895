"""The kinds of input that a model takes, and how one of each is prepared and batched."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from .decoding import decode, to_channels
from .errors import UnreadableSampleError
from .model import Model
from .predictor import Notes, Request
from .recipe import Recipe
from .tokenizers import Text
from .transforms import ImageSteps, Processor, Transform


class InputKind(Protocol):
    """A predictor's first two steps, for any task whose model takes this kind of input."""

    def of_request(self, request: Request) -> Any: ...

    def preprocess(self, given: Any) -> Any: ...

    def collate(self, prepared: Sequence[Any], notes: Notes) -> list[Any]:
        """Return one input for all the samples or, if they cannot go together, one for each."""


def input_kind(model: Model, recipe: Recipe) -> InputKind:
    if recipe.takes == "images":
        return ImageKind(model, image_steps(model, recipe))
    return TextKind(model, recipe) if recipe.takes == "texts" else TensorKind(recipe)


def image_steps(model: Model, recipe: Recipe) -> ImageSteps:
    if (settings := recipe.preprocess.get("processor")) is not None:
        return Processor(model.image_processor(), settings, recipe.preprocess.get("exif", False))
    return Transform.model_validate(recipe.preprocess)


class ImageKind:
    """Prepares images: paths, files' bytes, PIL images, or pixels that `steps` have prepared."""

    def __init__(self, model: Model, steps: ImageSteps) -> None:
        self.steps, self._runtime = steps, model.runtime

    def of_request(self, request: Request) -> Any:
        """Take a request's image. One that PIL has opened is converted as a file would be."""
        if isinstance(image := request["image"], Image.Image):
            return to_channels(image, self.steps.channels, self.steps.exif, Notes())
        return image

    def preprocess(self, given: Any) -> Tensor:
        if isinstance(given, Tensor):
            return given
        if isinstance(given, Image.Image):
            image = given.convert("RGB" if self.steps.channels == 3 else "L")
        else:
            image = decode(_content(given), self.steps.channels, self.steps.exif, Notes())
        return torch.from_numpy(self.steps.prepare(image))

    def collate(self, prepared: Sequence[Tensor], notes: Notes) -> list[Any]:
        alike = len({each.shape for each in prepared}) == 1
        groups = [prepared] if alike else [[each] for each in prepared]
        return [self.steps.finish(self._runtime.stack(group)) for group in groups]


def _content(file: str | Path | bytes) -> bytes:
    try:
        return file if isinstance(file, bytes) else Path(file).read_bytes()
    except OSError as error:
        raise UnreadableSampleError(f"{file!s}: {error.strerror}") from None


def text_of(request: Request, *, raw: bool) -> Text:
    """Return a request's text or pair of texts, stripped as a table's cells are unless `raw`."""
    texts = [request[name] for name in ("text", "text_pair") if name in request]
    texts = texts if raw else [text.strip() for text in texts]
    return texts[0] if len(texts) == 1 else (texts[0], texts[1])


class TextKind:
    """Texts or pairs of texts. They are tokenized together, which is far quicker than singly."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self._tokenizer = model.tokenizer(recipe.preprocess["max_length"])
        self._raw = recipe.raw_texts

    def of_request(self, request: Request) -> Text:
        return text_of(request, raw=self._raw)

    def preprocess(self, given: Text) -> Text:
        return given

    def collate(self, prepared: Sequence[Text], notes: Notes) -> list[Any]:
        together = self._tokenizer.can_pad and len(set(map(type, prepared))) == 1
        groups = [prepared] if together else [[text] for text in prepared]
        return [self._tokenizer(group, notes) for group in groups]


class Uncollated(NamedTuple):
    """An input that only its own loader's collate function can make a batch of."""

    sample: Any
    collate: Callable[[Sequence[Any]], list[Any]]


class TensorKind:
    """Arrays that a data set has prepared itself: one, a tuple of them, or a mapping."""

    def __init__(self, recipe: Recipe) -> None:
        self._expected = recipe.tensors

    def of_request(self, request: Request) -> Any:
        tensors = {}
        for name, expected in self._expected.items():
            tensors[name] = torch.from_numpy(np.array(request[name], dtype=expected.dtype))
            if tensors[name].ndim != len(expected.shape):
                raise UnreadableSampleError(
                    f"{name} has the shape {list(tensors[name].shape)}, but the evaluated samples "
                    f"had shapes such as {expected.shape}"
                )
        return tensors["input"] if list(tensors) == ["input"] else tensors

    def preprocess(self, given: Any) -> Any:
        return given if isinstance(given, Uncollated) else as_tensors(given)

    def collate(self, prepared: Sequence[Any], notes: Notes) -> list[Any]:
        if isinstance(prepared[0], Uncollated):
            return prepared[0].collate([each.sample for each in prepared])
        try:
            return [_collated(prepared)]
        except RuntimeError:  # Their shapes differ, and only the user knows how to pad them.
            return [_collated([each]) for each in prepared]


def as_tensors(value: Any) -> Any:
    """Turn lists of numbers, as Hugging Face's data sets give, into tensors."""
    if isinstance(value, Mapping):
        return {name: as_tensors(item) for name, item in value.items() if item is not None}
    if isinstance(value, tuple):
        return tuple(map(as_tensors, value))
    numbers = isinstance(value, list) and not any(isinstance(item, str) for item in value)
    return torch.tensor(value) if numbers else value


def _collated(inputs: Sequence[Any]) -> Any:
    batch = default_collate(list(inputs))
    return tuple(batch) if isinstance(inputs[0], tuple) else batch
