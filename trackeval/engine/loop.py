"""The evaluation loop. In each round every replica scores one batch, and rank 0 records them.

Batches are cut first and dealt in turn, so the steps are the same for any number of processes.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

from trackeval.data.dataset import FirstPass
from trackeval.data.shards import Shard
from trackeval.distributed.group import ProcessGroup
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.optimize.fast_path import merge_uses
from trackeval.engine.prefetch import prefetched
from trackeval.engine.scorer import Outcome, Scorer
from trackeval.engine.stopping import StopRule
from trackeval.engine.totals import RunningTotals
from trackeval.errors import TrackevalError
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.runs.writer import RunWriter
from trackeval.utils.progress import Progress

EVALUATE = "evaluate"
TRY_ONE_BATCH = "try one batch"
_AHEAD = 8  # Batches. Reading them keeps the other cores busy while the fast path is built.
_OTHER_STREAM = "Give every process the same whole stream, in the same order; trackeval shares it."


def evaluate(
    evaluation: Evaluation,
    writer: RunWriter | None,
    group: ProcessGroup,
    progress: Progress,
    stop_rule: StopRule | None = None,
) -> RunningTotals:
    """Stage 2: score what the writer's run still lacks. Only rank 0 has a writer and a rule."""
    data, runtime = evaluation.data, evaluation.model.runtime
    layers = runtime.fast.faster_layers(evaluation.model.module) if runtime.fast else nullcontext()
    readers = runtime.readers(data.info.light)
    with group.stage(EVALUATE), layers, runtime.beside_readers(readers):
        totals, batch_size, data.shuffled = group.broadcast(lambda: _starting_point(writer))
        recorder = _Recorder(evaluation, totals, writer, progress, stop_rule)
        first_pass = data.first_pass(batch_size, writer.scratch if writer else None)
        if first_pass:
            _run_first_pass(first_pass, group, progress, runtime.lag)
            parts = data.batches(batch_size, Shard(totals.parts)) if group.is_main else ()
        else:
            shard = Shard(totals.parts + group.replica, group.layout.replicas)
            parts = data.batches(batch_size, shard)

        ahead = _AHEAD if data.predictor.has_fast_path else 0
        batches = prefetched(data.read, parts, readers, ahead)
        scorer = Scorer(evaluation, batches)
        done = totals.samples + len(totals.skipped)
        steps = group.broadcast(recorder.start)
        with closing(batches), progress.phase("evaluate", data.info.samples, "samples", done):
            while steps is not None:
                scorer.step = steps + group.replica
                steps = group.gather(scorer.next_outcome, recorder.record)

        group.assert_same("data", data.streamed, _OTHER_STREAM)
        if first_pass:
            totals.notes = first_pass.notes + totals.notes
        totals.fast_path = group.gather(
            lambda: runtime.fast.use if runtime.fast else None, merge_uses
        )
    if writer and recorder.stop:
        writer.stop(recorder.stop)
    return totals


def try_one_batch(evaluation: Evaluation, group: ProcessGroup) -> int:
    """Read and score the first batch, keep nothing, and return its size."""
    data, size = evaluation.data, evaluation.batch_size
    with group.stage(TRY_ONE_BATCH):
        if first_pass := data.first_pass(size, None, dry_run=True):
            _run_first_pass(first_pass, group, Progress(), 0)

        def score() -> int:
            if first_pass and not group.is_main:
                return 0
            batch = data.read(next(iter(data.batches(size, Shard()))))
            Scorer(replace(evaluation, callbacks=[]), [batch]).next_outcome()
            return len(batch.samples)

        return group.gather(score, lambda sizes: sizes[0])


def _starting_point(writer: RunWriter | None) -> tuple[RunningTotals, int, bool]:
    """Return the totals, batch size and order to start with. A resumed run keeps its own."""
    assert writer is not None and writer.manifest.evaluate is not None
    totals = RunningTotals.from_dict(writer.totals)
    return totals, writer.manifest.evaluate.batch_size, writer.manifest.shuffled


def _run_first_pass(
    first_pass: FirstPass, group: ProcessGroup, progress: Progress, lag: int
) -> None:
    restored = group.with_heartbeat(lambda: first_pass.restore() if group.is_main else None)
    if (done := group.broadcast(lambda: restored)) is None:
        group.with_heartbeat(lambda: None if group.replica else first_pass.start())
    parts = Shard((done or 0) + group.replica, group.layout.replicas).of(first_pass.parts())
    begun: deque[Callable[[], Any]] = deque()

    def compute() -> Any:
        for part in parts:
            begun.append(first_pass.begin(part))
            if len(begun) > lag:
                break
        result = begun.popleft()() if begun else None
        return result if group.is_first_of_replica else None

    def collect(results: list[Any]) -> bool:
        before, found = first_pass.done, [each for each in results if each is not None]
        first_pass.collect(found)
        if found:
            progress.advance(first_pass.done - before)
        return bool(found)

    with progress.phase(first_pass.name, first_pass.total, first_pass.unit, first_pass.done):
        while group.gather(compute, collect):
            pass


class _Recorder:
    """Rank 0's part of each round."""

    def __init__(
        self,
        evaluation: Evaluation,
        totals: RunningTotals,
        writer: RunWriter | None,
        progress: Progress,
        stop_rule: StopRule | None,
    ) -> None:
        self._streamed, self._totals = evaluation.streamed, totals
        self._writer, self._progress = writer, progress
        self._started = time.perf_counter() - totals.seconds
        self._stop_rule = stop_rule
        self.stop: Stop | None = None

    def start(self) -> int | None:
        """Return the number of steps so far, or None if those already end the run."""
        if self._stop_rule and self._writer and self._totals.samples:
            self.stop = self._stop_rule(self._writer.stored_records())
        return None if self.stop else self._totals.steps

    def record(self, outcomes: list[Outcome | None]) -> int | None:
        """Return the number of steps so far, or None once there are no more or the run stops."""
        totals, writer = self._totals, self._writer
        assert writer is not None
        totals.seconds = time.perf_counter() - self._started
        for outcome in filter(None, outcomes):
            totals.parts += 1
            totals.skipped += outcome.unreadable
            totals.notes += outcome.notes
            rows = 0 if outcome.table is None else len(outcome.table)
            if rows:
                step = totals.steps
                writer.add_step(step, rows, totals.add(Records(outcome.table), self._streamed))
                writer.add_images(step, outcome.images)
                writer.add_records(outcome.table, step, totals.to_dict())
            self._progress.advance(rows + len(outcome.unreadable), totals.running(self._streamed))
            if rows and self._stop_rule and (stop := self._stop_rule(Records(outcome.table))):
                self.stop = stop  # The round's other batches are dropped, as if in one process.
                return None
        if not any(outcomes) and not totals.samples:
            raise TrackevalError("No sample could be evaluated. Check data.source.")
        return totals.steps if any(outcomes) else None
