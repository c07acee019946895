"""Running the user's `score` method, and making record columns of what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import default_collate

from trackeval.config.pipeline import ImagePreprocess
from trackeval.data.collating import Collator
from trackeval.data.fingerprints import same_randomness
from trackeval.errors import ProcessError, TrackevalError, UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.runs.records import Records, joined, to_column
from trackeval.stats.metric import Metric
from trackeval.tasks.common.images import ImagePreprocessor
from trackeval.tasks.custom.interface import Task
from trackeval.utils.code_digest import code_digest


class CustomPredictor(Predictor):
    """Its inputs are whole samples, and its predictions the task's own columns."""

    def __init__(self, model: LoadedModel, task: Task, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._task, self._name = task, type(task).__name__
        self.metrics = list(getattr(task, "metrics", ()))
        if not self.metrics or not all(isinstance(each, Metric) for each in self.metrics):
            raise UsageError(
                f"{self._name}.metrics must list at least one trackeval.Metric, such as "
                "Metric.mean('error', higher_is_better=False)."
            )
        self.code = code_digest(task, without=["metrics"])
        self._images: ImagePreprocessor | None = None

    def expect_images(self, key: str | int, given: ImagePreprocess) -> ImagePreprocessor:
        """From now on, preprocess what each sample has under the key, or at that position."""
        self._image_key, self._images = key, ImagePreprocessor(self, given)
        return self._images

    def predict(self, inputs: Sequence[Any], collate: Collator | None = None) -> Predictions:
        alike = True
        if self._images:
            inputs = [self._with_pixels(sample, self._images) for sample in inputs]
            alike = len({sample[self._image_key].shape for sample in inputs}) == 1
        if self.card.one_at_a_time:
            pieces = [(collate or default_collate)([each]) for each in inputs]
        elif collate:
            pieces = collate.pieces(inputs)
        else:
            pieces = (
                [default_collate(list(inputs))] if alike else [default_collate([x]) for x in inputs]
            )
        tables = [self._score(piece, len(inputs) // len(pieces)) for piece in pieces]
        outputs, table = [dict(Records(each)) for each in tables], joined(tables)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return Predictions(columns, outputs[0] if len(outputs) == 1 else outputs)

    def probe(self, samples: Sequence[Any], collate: Collator | None = None) -> None:
        """A task that cannot score these few, or one alone, goes unchecked."""

        def numbers(count: int) -> Tensor:
            columns = self.predict(samples[:count], collate).columns.values()
            firsts = [each[0].as_py() for each in columns if pa.types.is_primitive(each.type)]
            return torch.tensor(
                [float(each) for each in firsts if isinstance(each, int | float)] or [0.0]
            )

        try:
            with same_randomness():
                check_independence(self, numbers(len(samples)), lambda: numbers(1))
        except ProcessError:
            raise
        except Exception:  # If it is a real fault, the first step reports it with its sample.
            return

    def _with_pixels(self, sample: Any, images: ImagePreprocessor) -> Any:
        changed: Any = dict(sample) if isinstance(sample, Mapping) else list(sample)
        changed[self._image_key] = images.steps.finish(
            images.pixels(sample[self._image_key])[None]
        )[0]
        return changed

    def _score(self, batch: Any, samples: int) -> pa.Table:
        columns = self.runtime.call(self._task.score, self.model.module, self.runtime.move(batch))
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
