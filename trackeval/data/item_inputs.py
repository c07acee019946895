"""Finding the image, the text or the tensors in each sample of the user's own data set."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from trackeval.config.pipeline import ColumnNames
from trackeval.data.collating import Collator
from trackeval.data.composed import SampleInputs
from trackeval.data.dataset import Sample
from trackeval.data.image_properties import ImageProperties, properties_of
from trackeval.data.items import Items, shortest_first, take_apart
from trackeval.data.schema import DataSchema
from trackeval.data.texts import text_columns, text_keys
from trackeval.errors import TrackevalError
from trackeval.predict.errors import blamed_on
from trackeval.predict.inputs import Uncollated, as_tensors
from trackeval.predict.predictor import Predictor
from trackeval.predict.recipe import TensorInput
from trackeval.predict.tokenizers import padded_batch

_IMAGES = ("image", "img", "pixel_values")
_TARGETS = ("target", "mask", "label", "labels", "annotation")


class ItemInputs(SampleInputs):
    """Gives each sample whole. A subclass picks a part of it."""

    keys: Sequence[str] = ()
    """The keys of a mapping that hold the input, and so are no columns to slice on."""

    def __init__(self, items: Items) -> None:
        self._items = items

    def pick(self, item: Any) -> Any:
        return item

    def content(self, item: Any) -> Any:
        """Return all of a sample's input that can change its result."""
        return self.pick(item)

    def examples(self) -> list[Any]:
        return shortest_first(list(map(self.pick, [self._items.first, *self._items.neighbours])))

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        with blamed_on("Running the model on the first sample", "Check what the data set returns."):
            yield list(map(predictor.preprocess, self.examples()))

    def given(self, sample: Sample) -> Any:
        return self.pick(sample.input)

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        """Return the sample's hash and image properties. A mapping may bring its own `hash`."""
        own = sample.input.get("hash") if isinstance(sample.input, Mapping) else None
        if not isinstance(own, str):
            own = self._items.content_hash(sample.origin, self.content(sample.input))
        return {"hash": own, **self._properties(sample.input)}

    def image(self, item: Any) -> Any:
        """Return the part of a sample that may be a PIL image."""
        return self.pick(item)

    @cached_property
    def _has_images(self) -> bool:
        """Whether the samples are PIL images. A tensor may be normalised, so has no properties."""
        return self.takes == "images" and isinstance(self.image(self._items.first), Image.Image)

    def _properties(self, item: Any) -> Mapping[str, Any]:
        if not self._has_images:
            return {}
        if isinstance(image := self.image(item), Image.Image):
            return properties_of(image)._asdict()
        return dict.fromkeys(ImageProperties._fields)


def labelled_inputs(items: Items, takes: str, named: ColumnNames) -> ItemInputs:
    """Choose the kind of input from the first sample. The model expects `takes`."""
    if items.collate:
        return CollatedItems(items, items.collate)
    inputs = _named_inputs(items.first)
    if images := [name for name, value in inputs.items() if isinstance(value, Image.Image)]:
        return ItemImages(items, images[0])
    if takes == "texts" and "input_ids" not in inputs:
        return ItemTexts(items, [""] if "" in inputs else text_keys(list(inputs), named))
    return ItemTensors(items)


class ItemImages(ItemInputs):
    """The PIL image that each sample has under one key."""

    takes = "images"

    def __init__(self, items: Items, key: str) -> None:
        super().__init__(items)
        self._key = key

    def pick(self, item: Any) -> Any:
        return _named_inputs(item)[self._key]


class ItemTexts(ItemInputs):
    """Each sample's text, or pair of texts, with the white space around it."""

    takes = "texts"

    def __init__(self, items: Items, keys: Sequence[str]) -> None:
        super().__init__(items)
        self.keys = keys

    def schema(self) -> DataSchema:
        return replace(super().schema(), raw_texts=True)

    def pick(self, item: Any) -> Any:
        picked = tuple(_named_inputs(item)[key] for key in self.keys)
        for key, text in zip(self.keys, picked, strict=True):
            if key and isinstance(text, list | Mapping):
                raise TrackevalError(
                    f"A sample's {key} is a list or a mapping ({text!r:.60}), and not one text. "
                    "Check `task` and data.columns, or give the text itself."
                )
        return picked[0] if len(picked) == 1 else picked

    def examples(self) -> list[Any]:
        return padded_batch(super().examples())

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        with blamed_on(f"Reading sample {sample.id}"):
            return text_columns(self.pick(sample.input))


class ItemTensors(ItemInputs):
    """Whatever stands beside the label, which the data set has prepared itself."""

    takes = "tensors"

    def schema(self) -> DataSchema:
        return replace(super().schema(), tensors=described_tensors(self.pick(self._items.first)))

    def pick(self, item: Any) -> Any:
        is_pair = type(item) is tuple and len(item) == 2  # The usual case, and asked often.
        return item[0] if is_pair else take_apart(item).inputs

    def content(self, item: Any) -> Any:
        """Return the inputs without a mapping's texts, which are columns to slice on."""
        if isinstance(inputs := self.pick(item), Mapping):
            return {name: value for name, value in inputs.items() if not isinstance(value, str)}
        return inputs


class CollatedItems(ItemInputs):
    """Whole samples, of which the loader's collate function makes the model's inputs."""

    takes = "tensors"

    def __init__(self, items: Items, collator: Collator) -> None:
        super().__init__(items)
        self._collator = collator

    def examples(self) -> list[Any]:
        return [Uncollated(item, self._collate) for item in super().examples()]

    def given(self, sample: Sample) -> Uncollated:
        return Uncollated(sample.input, self._collate)

    def _collate(self, items: Sequence[Any]) -> list[Any]:
        return [take_apart(piece).inputs for piece in self._collator.pieces(items)]


class PairedImages(ItemInputs):
    """The image of each sample that pairs one with a target, such as its boxes or its mask."""

    takes = "images"

    def pick(self, item: Any) -> Any:
        return image_and_target(item)[0]

    def examples(self) -> list[Any]:
        return [self.pick(self._items.first)]


def image_and_target(item: Any) -> tuple[Any, Any]:
    """Split a sample into its image and its target. A mapping with `boxes` is its own target."""
    if isinstance(item, tuple | list) and len(item) >= 2:
        image, target = item[:2]
    elif isinstance(item, Mapping) and (key := next((n for n in _IMAGES if n in item), None)):
        named = (item[name] for name in _TARGETS if name in item and "boxes" not in item)
        image, target = item[key], next(named, item)
    else:
        raise TrackevalError("Each sample must be (image, target), or a mapping with `image`.")
    return image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image, target


def _named_inputs(item: Any) -> Mapping[str, Any]:
    inputs = take_apart(item).inputs
    return inputs if isinstance(inputs, Mapping) else {"": inputs}


def described_tensors(sample: Any) -> dict[str, TensorInput]:
    """Describe a sample's arrays, if it is one array or a mapping with some."""
    if isinstance(sample, Mapping):
        named = {name: value for name, value in sample.items() if _is_array(value)}
    else:
        named = {"input": sample} if _is_array(sample) else {}
    tensors = {name: torch.as_tensor(value) for name, value in named.items()}
    if any(each.dtype == torch.bfloat16 for each in tensors.values()):  # NumPy has no such type.
        return {}
    return {
        name: TensorInput(dtype=str(each.dtype).removeprefix("torch."), shape=list(each.shape))
        for name, each in tensors.items()
    }


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return isinstance(value, list | torch.Tensor) and torch.is_tensor(as_tensors(value))
