"""Serving a custom task's `predict`, which is given a batch of inputs and no labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...predict.errors import TrackevalError
from ...predict.inputs import input_kind, text_of
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe


class TaskPredictor(Predictor):
    """Runs the task's `predict` on a batch of images or arrays, or on a list of texts."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._method = model.user_task.predict
        self._extras = model.asked_for(self._method)
        self._inputs = None if recipe.takes == "texts" else input_kind(model, recipe)

    def input_of(self, request: Request) -> Any:
        return self._inputs.of_request(request) if self._inputs else text_of(request, raw=True)

    def preprocess(self, given: Any) -> Any:
        return self._inputs.preprocess(given) if self._inputs else given

    def collate(self, prepared: Sequence[Any], notes: Notes) -> tuple[list[Any], int]:
        """Return the pieces, and how many samples each has."""
        groups = [[each] for each in prepared] if self.recipe.one_at_a_time else [list(prepared)]
        if self._inputs:
            groups = [piece for group in groups for piece in self._inputs.collate(group, notes)]
        return groups, len(prepared) // len(groups)

    def forward(self, batch: tuple[list[Any], int]) -> Outputs:
        (pieces, size), columns = batch, dict[str, list[Any]]()
        for piece in map(self.runtime.move, pieces):
            found = self.runtime.call(self._method, self.model.module, piece, **self._extras)
            if not isinstance(found, Mapping) or any(len(x) != size for x in found.values()):
                raise TrackevalError(
                    "The task's `predict` must return a mapping from column names to one value for "
                    "each input."
                )
            for name, values in found.items():
                columns.setdefault(name, []).extend(values)
        return Outputs(columns)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        """Turn numbers into tensors, in which NaN is noticed."""
        return {name: list(map(_entry, values)) for name, values in columns.items()}


def _entry(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.double()
    value = value.tolist() if hasattr(value, "tolist") else value
    is_text = isinstance(value[0] if isinstance(value, list | tuple) and value else value, str)
    return value if is_text else torch.tensor(value, dtype=torch.float64)
