"""What a task's predictor takes and returns when it is served. Nothing here needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from .decoding import example_image
from .errors import NotServableError
from .recipe import Recipe, TensorInput

ColumnType = Literal[
    "binary",
    "string",
    "double",
    "vector",
    "strings",
    "matrix",
    "matrices",
    "run_lengths",
    "messages",
    "list",
    "integer",
    "number",
    "any",
]
"""An `integer` or a `number` is a parameter of a request, such as `max_tokens`."""
NOT_GIVEN = -1
"""The default that MLflow requires for each parameter. It keeps the evaluated setting."""


@dataclass(frozen=True)
class Interface:
    """The columns of a served model. An input's first column is the only one that it needs."""

    inputs: Mapping[str, ColumnType]
    outputs: Mapping[str, ColumnType]
    example: Mapping[str, Any]
    tensors: Mapping[str, TensorInput] = field(default_factory=dict)
    """The input arrays, in place of `inputs`, if the data set prepared them itself."""

    @property
    def needed(self) -> list[str]:
        """The columns that every input has. A chat model takes `messages` in place of its first."""
        has_choice = "messages" in self.inputs.values()
        return list(self.tensors) or ([] if has_choice else list(self.inputs)[:1])


def interface_for(recipe: Recipe, outputs: Mapping[str, ColumnType]) -> Interface:
    """Describe a model that takes whichever kind of input its recipe names."""
    if recipe.tensors:
        return Interface({}, outputs, {}, recipe.tensors)
    if recipe.takes == "texts":
        return Interface({"text": "string", "text_pair": "string"}, outputs, {"text": "A text."})
    if recipe.takes == "images":
        size = recipe.preprocess.get("size")
        size = size if isinstance(size, list) else recipe.image_size or (224, 224)
        return Interface({"image": "binary"}, outputs, {"image": example_image(*size)})
    raise NotServableError(
        "its samples were made by a collate function, or were neither an array nor named arrays"
    )
