"""What the data tells of itself before it is read, which is all that a recipe may depend on."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from trackeval.config.pipeline import DataOptions
from trackeval.data.dataset import Dataset
from trackeval.data.samples import Samples
from trackeval.predict.recipe import TensorInput

if TYPE_CHECKING:
    from trackeval.predict.predictor import Predictor


@dataclass
class DataLabels:
    """The labels that the data has."""

    source: object
    first_samples: dict[str, str]
    """The id of each label's first sample."""
    folders: list[str] | None = None
    """The names of the class folders, empty ones included, if the labels came from folders."""
    numbered: list[str] | None = None
    """All labels in the order of their numbers, if the data has both."""
    numbered_by: str = "the data's own order"
    """Where those numbers came from, in words."""
    complete: bool = True
    """False for the user's own data set, whose other labels show only as it is read."""

    @classmethod
    def of(cls, samples: Samples) -> DataLabels:
        first: dict[str, str] = {}
        for label, sample in zip(samples.column("label_name"), samples.column("id"), strict=True):
            first.setdefault(label, sample)
        return cls(samples.source, first, samples.folders, samples.label_names)


def _no_trial(predictor: Predictor) -> AbstractContextManager[list[Any]]:
    return nullcontext([])


@dataclass(frozen=True)
class DataSchema:
    """The kind of the data's inputs, a few of them to try a model on, and its labels."""

    takes: str
    """`images`, `texts`, `tensors`, or a task's own word."""
    trial: Callable[[Predictor], AbstractContextManager[list[Any]]] = _no_trial
    """Gives a few inputs as a predictor prepares them, the first needing the most padding.

    Whatever fails inside is reported as a failure of the model on those inputs.
    """
    tensors: dict[str, TensorInput] | None = None
    """A sample's arrays, if the data set prepares them itself."""
    raw_texts: bool = False
    """Whether texts keep the white space around them."""
    labels: DataLabels = field(default_factory=lambda: DataLabels("the data", {}))


class OpenedData(NamedTuple):
    """Data that has been listed, and that can be read once the recipe is settled."""

    schema: DataSchema
    read_for: Callable[[Predictor], Dataset]
    options: DataOptions | None = None
    """The options to settle the recipe with, if the data has decided some that were left open."""
