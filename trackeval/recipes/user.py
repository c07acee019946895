"""Trying the function of `load.predictor` on a few inputs, to see what it answers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackeval.config.pipeline import DataOptions
from trackeval.data.schema import DataSchema
from trackeval.predict.predictor import Notes, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.predict.user import Answer, entry, numbers
from trackeval.recipes.draft import first_draft, with_handling
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.utils.files import natural_key

_DECODING = {"exif", "channels"}
_MOST_NUMBERS = 20_000


def user_draft(model: JobModel, options: DataOptions, schema: DataSchema) -> Recipe:
    """Draft the recipe of a user's function, which does all but the decoding of images."""
    takes = schema.takes if schema.takes in ("images", "tensors") else "texts"
    preprocess = {"input": takes}
    if takes == "images":
        stated = options.model_dump(exclude_defaults=True).get("preprocess", {})
        settings = (model.checkpoint.preprocess | stated).items()
        preprocess |= {name: value for name, value in settings if name in _DECODING}
    return with_handling(first_draft(model), schema).changed(preprocess=preprocess)


def tried_function(draft: Predictor, schema: DataSchema) -> tuple[Recipe, Answer]:
    """Return the recipe with whether samples may share a call, and the first sample's answer."""
    with schema.trial(draft) as examples:

        def first(prepared: list[Any]) -> Answer:
            answer: Answer = draft.forward(draft.collate(prepared, Notes())).columns["answers"][0]
            return answer

        answer = first(examples)
        recipe = checked_for_independence(
            draft.recipe, draft.runtime, _flat(answer), lambda: _flat(first(examples[:1]))
        )
    return recipe, answer


def classes_in(answer: Answer) -> tuple[int, list[str] | None]:
    """Return how many classes have probabilities, and their names if the answer has those."""
    given = entry(answer, "probabilities")
    if isinstance(given, Mapping):
        return len(given), sorted(map(str, given), key=natural_key)
    return len(numbers(given, "probabilities", -1)), None


def _flat(answer: Answer) -> Tensor:
    return torch.tensor([0.0, *_numbers_in(answer)], dtype=torch.float64)


def _numbers_in(value: Any) -> Iterator[float]:
    if isinstance(value, Tensor | np.ndarray) and value.ndim > 1:  # Of masks, a sample will do.
        value = value.reshape(-1)[:: 1 + math.prod(value.shape) // _MOST_NUMBERS]
    value = value.tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        value = [value[name] for name in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _numbers_in(each)
    elif isinstance(value, int | float):
        yield value
