"""Scoring one batch into records, in pieces if memory is short, and calling the callbacks."""

import copy
import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from PIL import Image
from torch import Tensor

from trackeval.data.dataset import Batch
from trackeval.engine.callbacks import Step
from trackeval.engine.evaluation import Evaluation
from trackeval.errors import TrackevalError
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Pending, Predictions
from trackeval.predict.runtime import is_out_of_memory
from trackeval.runs.records import Records, joined, to_column
from trackeval.summary.custom_metrics import with_values

_SPLIT = "Memory ran out {} time(s), so batches were split; set a smaller evaluate.batch_size."


@dataclass
class Outcome:
    """What a process sends rank 0 about one batch."""

    unreadable: list[dict[str, str]]
    notes: Counter[str]
    table: pa.Table | None = None
    images: list[tuple[str, Image.Image]] = field(default_factory=list)

    def attach(self, name: str, image: Image.Image) -> None:
        if not isinstance(image, Image.Image):
            raise TrackevalError(f"`attach` got a {type(image).__name__}. Give it a PIL image.")
        mode = "RGBA" if image.has_transparency_data else "RGB"
        self.images.append((str(name), image.convert(mode)))


class Scorer:
    """Scores one process's batches, one for each call of `next_outcome`."""

    def __init__(self, evaluation: Evaluation, batches: Iterable[Batch]) -> None:
        self._evaluation, self._data = evaluation, evaluation.data
        self._runtime = evaluation.model.runtime
        self._batches = iter(batches)
        self._started: deque[tuple[Batch, list[tuple[Batch, Pending]]]] = deque()
        self._fits = math.inf
        self.step = 0
        """The step that the next outcome will be."""

    def next_outcome(self) -> Outcome | None:
        """Score the next batch, if there is one. A GPU is given the one after it meanwhile."""
        with self._runtime.in_step():
            for batch in self._batches:
                self._started.append((batch, self._start(batch)))
                if len(self._started) > self._runtime.lag:
                    break
            outcome = self._finish(*self._started.popleft()) if self._started else None
        return outcome if self._runtime.group.is_first_of_replica else None

    def _start(self, batch: Batch) -> list[tuple[Batch, Pending]]:
        """Set the device to work on a batch, in pieces if memory is short. It stays one step."""
        if batch.unreadable and self._evaluation.config.settings.data.on_error != "skip":
            raise TrackevalError(
                f"{batch.unreadable[0]['reason']}. Fix or remove it, or set data.on_error=skip "
                "to leave such samples out and count them."
            )
        started, waiting = [], [batch] if batch.samples else []
        while waiting:
            piece = waiting.pop(0)
            if len(piece.samples) <= self._fits or self._data.info.whole_steps:
                with blamed_on(f"Running the model at step {self.step}"):
                    try:
                        started.append((piece, self._data.start(piece)))
                        continue
                    except Exception as error:
                        if not is_out_of_memory(error):
                            raise
                self._ran_out_of_memory(piece)
            waiting[:0] = piece.halves()
        return started

    def _ran_out_of_memory(self, piece: Batch) -> None:
        """Take half as many samples at a time from now on, if that is possible."""
        if len(piece.samples) == 1 or self._data.info.whole_steps:
            raise TrackevalError(
                f"Out of memory on {self._runtime.device} at step {self.step}, which cannot be "
                "split further. Use a lower evaluate.precision, a larger device, or "
                "evaluate.parallel.tensor."
            )
        self._runtime.release_memory()
        self._fits = (len(piece.samples) + 1) // 2
        piece.notes[_SPLIT] += 1

    def _finish(self, batch: Batch, pieces: list[tuple[Batch, Pending]]) -> Outcome:
        outcome, tables = Outcome(batch.unreadable, batch.notes), []
        for piece, pending in pieces:
            with blamed_on(f"Running the model at step {self.step}"):
                table = self._records(piece, pending.wait())
            tables.append(with_values(table, self._evaluation.custom_metrics))
            if self._evaluation.callbacks:
                self._call_back(piece, pending.raw, Records(tables[-1]), outcome)
        if tables:
            outcome.table = joined(tables)
        return outcome

    def _records(self, batch: Batch, predictions: Predictions) -> pa.Table:
        self._runtime.require_finite(predictions, batch.ids)
        rows = batch.rows
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        for name, values in self._data.score(batch, predictions).items():
            columns[name] = to_column(values.numpy() if isinstance(values, Tensor) else values)
        return pa.table(columns | {"step": [self.step] * len(batch.samples)})

    def _call_back(self, piece: Batch, outputs: Any, records: Records, outcome: Outcome) -> None:
        inputs = piece.inputs
        # A callback may draw on what a sweep's next checkpoint gets too.
        if self._runtime.decoding.cache:
            inputs = copy.deepcopy(inputs)
        step = Step(self.step, inputs, outputs, records, outcome.attach)
        for callback in self._evaluation.callbacks:
            with blamed_on(f"A callback at step {self.step}"):
                callback(step)
