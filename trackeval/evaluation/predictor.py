"""What a task makes of a model: inputs in, predictions out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trackeval.errors import UsageError
from trackeval.predict.card import ModelCard
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import (
    Remark,
)
from trackeval.predict.recipe import Recipe

if TYPE_CHECKING:
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


@dataclass
class Predictions:
    """What a predictor says about a batch of inputs."""

    columns: Mapping[str, Any]
    """One entry for each input. Tensors may still be on the device."""
    outputs: Any = None
    """What the model returned, for callbacks."""
    notes: Counter[str] = field(default_factory=Counter)
    """Counts for warnings, keyed by the warning's text with `{}` for the count."""


class Predictor(ABC):
    """A model with its preprocessing. It needs no labels and no data set."""

    has_fast_path = True
    """False if its inputs have too many shapes for an export to pay."""

    def __init__(self, model: LoadedModel, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self.recipe = Recipe(architecture=model.architecture, args=model.args)
        if model.program:
            self.recipe.program = model.program
        self.card = ModelCard()
        """What else the model's card must say for it to be served."""
        if model.checkpoint.one_at_a_time:
            self.card.one_at_a_time = True
        self.settings: list[ResolvedSetting] = []
        """What was worked out about the preprocessing, to show and to store."""
        self.warnings: list[Remark] = []

    def set_threshold(self, value: float | None) -> None:
        """Decide at this probability from now on. None says that it is about to be fitted."""
        raise UsageError("evaluate.threshold would have no effect on this task. Remove it.")

    @abstractmethod
    def predict(self, inputs: Sequence[Any]) -> Predictions:
        """Call the model through `self.runtime.call`, which sets the precision and the backend."""
