"""The kinds of input besides images, and how a batch of each reaches a model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import default_collate

from trackeval.data.collating import Collator
from trackeval.data.items import take_apart
from trackeval.evaluation.predictor import Predictor
from trackeval.loading.checkpoint import LoadedModel
from trackeval.loading.formats.markers import tokenizer_files
from trackeval.predict.digests import file_sha256
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import TensorInput
from trackeval.predict.tokenizers import Tokenizer, live_tokenizer


class BatchMaker(Protocol):
    """Turns samples into what a model is called with."""

    def collate(self, inputs: Sequence[Any], notes: Counter[str]) -> list[Any]:
        """Return one input for all the samples or, if they cannot go together, one for each."""


class TensorInputs:
    """Inputs that the data set has prepared itself."""

    def collate(self, inputs: Sequence[Any], notes: Counter[str]) -> list[Any]:
        tensors = [_as_tensors(each) for each in inputs]
        try:
            return [_collated(tensors)]
        except RuntimeError:  # Their shapes differ, and only the user knows how to pad them.
            return [_collated([each]) for each in tensors]


@dataclass
class CollatedInputs:
    """Whatever the user's collate function makes of whole samples."""

    function: Collator

    def collate(self, inputs: Sequence[Any], notes: Counter[str]) -> list[Any]:
        return [take_apart(piece).inputs for piece in self.function.pieces(inputs)]


class TextInputs:
    """Texts or pairs of texts, for the checkpoint's tokenizer."""

    def __init__(self, predictor: Predictor, max_length: int | None) -> None:
        model = predictor.model
        length = max_length or model.checkpoint.preprocess.get("max_length")
        self.tokenizer = tokenizer_for(model, length).cached_in(predictor.runtime.disk)
        predictor.recipe.preprocess = {"max_length": self.tokenizer.max_length}
        most = f"at most {self.tokenizer.max_length} tokens"
        source = "data.preprocess" if max_length else "the checkpoint"
        predictor.settings.append(ResolvedSetting("length", most, source))

    def collate(self, inputs: Sequence[Any], notes: Counter[str]) -> list[Any]:
        groups = [inputs] if self.tokenizer.can_pad else [[text] for text in inputs]
        return [self.tokenizer(group, notes) for group in groups]


def tokenizer_for(model: LoadedModel, max_length: int | None) -> Tokenizer:
    if model.is_live:
        return Tokenizer(live_tokenizer(model.module), model.module, max_length)
    found = Tokenizer.of(model.checkpoint.path, model.module, max_length)
    if (path := model.checkpoint.path).is_file():  # Its tokenizer must travel with it.
        model.hashes |= {each.name: file_sha256(each) for each in tokenizer_files(path.parent)}
    return found


def describe_tensors(sample: Any) -> dict[str, TensorInput]:
    """Return nothing unless the sample is one array, or a mapping with some."""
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
    return isinstance(value, list | torch.Tensor) and torch.is_tensor(_as_tensors(value))


def _as_tensors(value: Any) -> Any:
    """Hugging Face datasets give lists of numbers, which would otherwise be collated crosswise."""
    if isinstance(value, Mapping):
        return {name: _as_tensors(item) for name, item in value.items() if item is not None}
    if isinstance(value, tuple):
        return tuple(map(_as_tensors, value))
    numbers = isinstance(value, list) and not any(isinstance(item, str) for item in value)
    return torch.tensor(value) if numbers else value


def _collated(inputs: list[Any]) -> Any:
    batch = default_collate(inputs)
    return tuple(batch) if isinstance(inputs[0], tuple) else batch
