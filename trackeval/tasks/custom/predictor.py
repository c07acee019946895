"""Running the user's `score` method, and making record columns of what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from trackeval.data.collating import Collator
from trackeval.errors import TrackevalError
from trackeval.predict.inputs import ImageKind, image_steps
from trackeval.predict.model import Model
from trackeval.predict.predictor import Notes, Outputs, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.runs.records import Records, joined, to_column
from trackeval.tasks.custom.interface import Task


class WholeSample(NamedTuple):
    """A custom task's input. It has its label, since the task scores the model itself."""

    sample: Any
    image: str | int | None = None
    """The key or the position of an image in it that is to be preprocessed."""
    collate: Collator | None = None


class CustomPredictor(Predictor):
    """Runs the user's `score` on whole samples, and predicts the columns that it returns."""

    def __init__(self, model: Model, recipe: Recipe, task: Task) -> None:
        super().__init__(model, recipe)
        self._task, self._name = task, type(task).__name__
        self._extras = model.asked_for(task.score)
        self._images = ImageKind(model, image_steps(model, recipe)) if recipe.preprocess else None
        self.image_steps = self._images.steps if self._images else None

    def preprocess(self, given: WholeSample) -> WholeSample:
        if self._images is None:
            return given
        changed: Any = (
            dict(given.sample) if isinstance(given.sample, Mapping) else list(given.sample)
        )
        pixels = self._images.preprocess(changed[given.image])
        changed[given.image] = self._images.steps.finish(pixels[None])[0]
        return given._replace(sample=changed)

    def collate(self, prepared: Sequence[WholeSample], notes: Notes) -> tuple[list[Any], int]:
        """Return the pieces, and how many samples each has."""
        samples, (_, image, own) = [each.sample for each in prepared], prepared[0]
        alike = own or image is None or len({each[image].shape for each in samples}) == 1
        if self.recipe.one_at_a_time or not alike:
            pieces = [(own or default_collate)([each]) for each in samples]
        else:
            pieces = own.pieces(samples) if own else [default_collate(samples)]
        return pieces, len(samples) // len(pieces)

    def forward(self, batch: tuple[list[Any], int]) -> Outputs:
        pieces, size = batch
        tables = [self._score(piece, size) for piece in pieces]
        outputs, table = [dict(Records(each)) for each in tables], joined(tables)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return Outputs(columns, outputs[0] if len(outputs) == 1 else outputs)

    def _score(self, batch: Any, samples: int) -> pa.Table:
        batch = self.runtime.move(batch)
        columns = self.runtime.call(self._task.score, self.model.module, batch, **self._extras)
        if not isinstance(columns, Mapping) or {"id", "step"} & columns.keys():
            raise TrackevalError(
                f"{self._name}.score must return a mapping from column names, other than `id` and "
                "`step`, to one value for each sample."
            )
        return pa.table({name: self._column(name, v, samples) for name, v in columns.items()})

    def _column(self, name: str, values: Any, samples: int) -> pa.Array:
        if isinstance(values, list | tuple) and any(_is_sequence(each) for each in values):
            shape, values = [len(values)], [_as_array(each).tolist() for each in values]
        else:
            values = _as_array(values)
            shape = list(values.shape)
            values = values.reshape(-1) if values.size == samples else values
        if shape[:1] != [samples]:
            raise TrackevalError(
                f"{self._name}.score gave {name!r} the shape {shape} for {samples} samples. Give "
                "one value for each, and no batch means."
            )
        return to_column(values)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    return np.asarray(values)
