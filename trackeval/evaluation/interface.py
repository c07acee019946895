"""What a task's predictor takes and returns when it is served. Nothing here needs torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trackeval.predict.recipe import TensorInput

ColumnType = Literal["binary", "string", "double", "vector", "strings", "matrix"]


@dataclass(frozen=True)
class Interface:
    """The columns of a served model. An input's first column is the only one that it needs."""

    inputs: Mapping[str, ColumnType]
    outputs: Mapping[str, ColumnType]
    example: Mapping[str, Any]
    tensors: Mapping[str, TensorInput] = field(default_factory=dict)
    """In place of `inputs`, for a model whose data set prepared its tensors itself."""


@dataclass
class Reproduction:
    """How a predictor did on a few of a run's samples."""

    samples: int = 0
    differences: list[str] = field(default_factory=list)
