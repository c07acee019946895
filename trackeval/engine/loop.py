"""The evaluation loop: read a batch, score it, record it."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import pyarrow as pa
from PIL import Image

from trackeval.engine.prefetch import prefetched
from trackeval.engine.runtime import Runtime, is_out_of_memory
from trackeval.errors import TrackevalError
from trackeval.metrics.base import Metric
from trackeval.metrics.own import with_values
from trackeval.runs.provenance import cores
from trackeval.runs.records import Records
from trackeval.support.progress import Progress
from trackeval.support.usercode import blamed_on
from trackeval.tasks.base import Batch, Evaluation, as_table
from trackeval.tasks.interfaces import Callback, Step

_SPLIT = "Memory ran out {} time(s), so batches were split; set a smaller evaluate.batch_size."


class Sink(Protocol):
    def add_records(self, table: pa.Table) -> None: ...

    def add_step(self, step: int, samples: int, metrics: dict[str, float]) -> None: ...

    def add_picture(self, step: int, name: str, picture: Image.Image) -> None: ...


@dataclass
class Tally:
    """Sums and counts so far. Running values divide them, so they are never means of means."""

    steps: int = 0
    samples: int = 0
    seconds: float = 0
    sums: dict[str, float] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)

    def add(self, records: Records, metrics: Sequence[Metric]) -> dict[str, float]:
        """Count one step, and return its own and the running values."""
        sums = {metric.name: float(metric.values(records).sum()) for metric in metrics}
        self.sums = {name: self.sums.get(name, 0) + value for name, value in sums.items()}
        self.steps += 1
        self.samples += records.rows
        running = {f"running_{name}": value for name, value in self.running().items()}
        return {name: value / records.rows for name, value in sums.items()} | running

    def running(self) -> dict[str, float]:
        return {name: value / self.samples for name, value in self.sums.items()}


class Loop:
    def __init__(
        self,
        evaluation: Evaluation,
        runtime: Runtime,
        batch_size: int,
        streamed: Sequence[Metric],
        *,
        own_metrics: Sequence[Metric] = (),
        callbacks: Sequence[Callback] = (),
        skip_unreadable: bool = False,
    ) -> None:
        self._evaluation, self._runtime, self._streamed = evaluation, runtime, streamed
        self._own_metrics, self._callbacks = own_metrics, callbacks
        self._skip_unreadable = skip_unreadable
        self.batch_size = self._fits = batch_size

    def run(self, sink: Sink, progress: Progress) -> Tally:
        evaluation, tally, started = self._evaluation, Tally(), time.perf_counter()
        tally.notes = evaluation.begin(self.batch_size, progress)
        batches = prefetched(evaluation.read, evaluation.cut(self.batch_size), min(cores(), 8))
        with closing(batches), progress.phase("evaluate", evaluation.plan.samples, "samples"):
            for batch in batches:
                tally.skipped += self._unreadable(batch)
                if batch.rows:
                    step, table = tally.steps, self._step(batch, tally.steps, sink)
                    sink.add_records(table)
                    sink.add_step(step, len(table), tally.add(Records(table), self._streamed))
                tally.notes += batch.notes
                progress.advance(len(batch.rows) + len(batch.unreadable), tally.running())
        tally.seconds = time.perf_counter() - started
        if not tally.samples:
            raise TrackevalError("No sample could be evaluated. Check data.source.")
        return tally

    def try_one_batch(self) -> int:
        """Read and score the first batch, keep nothing, and return its size."""
        self._evaluation.begin(self.batch_size, Progress(), trial=True)
        batch = self._evaluation.read(next(iter(self._evaluation.cut(self.batch_size))))
        self._unreadable(batch)
        return sum(len(table) for _, table in self._score(batch, 0)) if batch.rows else 0

    def _step(self, batch: Batch, step: int, sink: Sink) -> pa.Table:
        tables = []
        for piece, table in self._score(batch, step):
            tables.append(table)
            attach = partial(sink.add_picture, step)
            for callback in self._callbacks:
                with blamed_on(f"A callback at step {step}"):
                    callback(Step(step, piece.inputs, piece.outputs, Records(table), attach))
        return pa.concat_tables(tables, promote_options="permissive")

    def _unreadable(self, batch: Batch) -> list[dict[str, str]]:
        if batch.unreadable and not self._skip_unreadable:
            raise TrackevalError(
                f"{batch.unreadable[0]['reason']}. Mend or remove it, or set data.on_error=skip "
                "to leave such samples out and count them."
            )
        return batch.unreadable

    def _score(self, batch: Batch, step: int) -> Iterator[tuple[Batch, pa.Table]]:
        """Score a batch, in pieces if memory is short. The step stays one step."""
        if len(batch.rows) <= self._fits or self._evaluation.whole_steps:
            if (table := self._attempt(batch, step)) is not None:
                yield batch, with_values(table, self._own_metrics)
                return
            self._runtime.release_memory()
            self._fits = (len(batch.rows) + 1) // 2
            batch.notes[_SPLIT] += 1
        for half in batch.halves():
            yield from self._score(half, step)

    def _attempt(self, batch: Batch, step: int) -> pa.Table | None:
        with blamed_on(f"Running the model at step {step}"):
            try:
                scores = self._evaluation.score(batch)
                return as_table(batch.rows, scores, step)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
        if len(batch.rows) == 1 or self._evaluation.whole_steps:
            raise TrackevalError(
                f"Out of memory on {self._runtime.device} at step {step}, which cannot be split "
                "further. Use a lower evaluate.precision or a larger device."
            )
        return None
