"""What a task makes of a model and its recipe: inputs in, predictions out."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .model import Model
from .recipe import Recipe
from .transforms import ImageSteps

Predictions = Mapping[str, Any]
"""Columns on the host, each with one entry for each input."""
Notes = Counter[str]
"""Counts for warnings, keyed by the warning's text with `{}` for the count."""
Request = Mapping[str, Any]
"""One input of a served model, by the names of its interface's columns."""


@dataclass
class Outputs:
    """The result of a forward pass."""

    columns: Mapping[str, Any]
    """Tensors, and lists of them, may still be on the device. The next step gets host copies."""
    raw: Any = None
    """What the model returned, for callbacks."""
    notes: Notes | None = None


class Pending(NamedTuple):
    """A batch that the device may still be working on."""

    raw: Any
    wait: Callable[[], Predictions]


class Predictor(ABC):
    """Runs a model as its recipe says, in four steps. It sees no labels, ids or data set.

    It does not change after it has been made, so several threads may use it at once.
    """

    has_fast_path = True
    """False if its inputs have too many shapes for an export to pay."""
    image_steps: ImageSteps | None = None
    """How it prepares an image file, for a data set that does so ahead of it, through a cache."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.model, self.recipe, self.runtime = model, recipe, model.runtime

    def preprocess(self, given: Any) -> Any:
        """Prepare one input, on any thread. One that cannot be used is an UnreadableSampleError."""
        return given

    @abstractmethod
    def collate(self, prepared: Sequence[Any], notes: Notes) -> Any:
        """Make a batch of prepared inputs, in as many pieces as the model must get them in."""

    @abstractmethod
    def forward(self, batch: Any) -> Outputs:
        """Run the model through `self.runtime.call`, and read nothing back from the device."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        """Return the task's served columns, and any finer ones that its records are made from."""
        return columns

    def input_of(self, request: Request) -> Any:
        """Turn a served model's request into the input that a data set would give."""
        return next(iter(request.values()))

    def lengths(self, texts: Sequence[Any]) -> list[int]:
        """Measure texts, so that a data set can put those of like length into one batch."""
        return [len("".join(each)) for each in texts]

    def start(self, prepared: Sequence[Any], notes: Notes) -> Pending:
        """Start the device on a batch. Its notes are added only if the forward pass succeeds."""
        outputs = self.forward(self.collate(prepared, own := Notes()))
        notes.update(own + (outputs.notes or Notes()))
        fetched = self.runtime.fetch(outputs.columns)
        return Pending(outputs.raw, lambda: self.postprocess(fetched()))

    def predict(self, inputs: Sequence[Any], notes: Notes | None = None) -> Predictions:
        """Take the inputs through all four steps."""
        prepared = list(map(self.preprocess, inputs))
        return self.start(prepared, Notes() if notes is None else notes).wait()

    def answer(self, requests: Sequence[Request]) -> Predictions:
        return self.predict(list(map(self.input_of, requests)))
