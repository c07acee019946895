"""Scoring a sweep's checkpoints, except those with results in an earlier run or a registry."""

import gc
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from trackeval.config.reader import anchored
from trackeval.distributed.group import ProcessGroup
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.job import Job
from trackeval.engine.loop import evaluate
from trackeval.engine.manifest import checkpoint_name
from trackeval.engine.panels import store_panels
from trackeval.engine.resume import changes_since, present_digest
from trackeval.engine.run import evaluate_and_summarize
from trackeval.engine.stages import load, open_data, open_writer
from trackeval.engine.suite import open_in_turn, run_suite
from trackeval.engine.sweep.racing import Pilot
from trackeval.engine.sweep.state import SweepState
from trackeval.engine.sweep.targets import Target
from trackeval.errors import ChangedError, ProcessError, TrackevalError, brief
from trackeval.registry.results import result_key
from trackeval.runs.manifest import DATA
from trackeval.runs.run import StoredRun, runs_in
from trackeval.runs.suite import StoredSuite, suites_in
from trackeval.runs.writer import is_vacant
from trackeval.tracking.session import TrackingSession
from trackeval.utils.progress import Progress, log

_SUFFIX = re.compile(r"(\.(pth?|tar|ckpt|bin|safetensors|onnx|nemo|pt2))+$")


@dataclass
class CheckpointScorer:
    """Scores checkpoints into the sweep's folder, and notes each result or failure in its state."""

    job: Job
    group: ProcessGroup
    trackers: TrackingSession
    state: SweepState
    progress: Progress
    register: Callable[[StoredSuite, Target], None]
    """Gives a finished run to the registry, if its checkpoint has a place there."""
    digests: dict[str, str] = field(default_factory=dict)
    """The present data digest, for each fingerprint of the data."""
    _first: bool = True
    _read_ahead: bool = False

    def score(self, target: Target) -> None:
        name = self.job.config.mask(anchored(target.reference))
        self.progress.heading(name)
        try:
            with self.job.masking_errors():
                self._score(target, name)
        except Exception as error:
            shared = isinstance(error, TrackevalError) and not isinstance(error, ProcessError)
            if not shared and self.group.layout.processes > 1:
                raise
            log.warning(message := f"{self.job.config.mask(brief(error))}.")
            self.state.failed(name, message, getattr(error, "exit_code", 1))
        gc.collect()  # A model's modules refer to each other, and the next needs the memory.
        if self._first:
            gc.freeze()  # What is left is the libraries, which need not be searched again.
        self._first = False

    def most_promising_first(self, targets: list[Target]) -> list[Target]:
        """Order the checkpoints by their scores on a few samples. Each run later resumes there.

        Those that are done come first, and those with an error last, to be reported then.
        """
        scores = dict.fromkeys(range(len(targets)), -math.inf)
        for place, target in enumerate(targets if len(targets) > 1 else ()):
            self.progress.heading(self.job.config.mask(anchored(target.reference)))
            try:
                if (score := self._pilot(target)) is None:
                    return targets
                scores[place] = score
            except ProcessError:
                raise
            except TrackevalError:
                pass
            gc.collect()
        return [targets[place] for place in sorted(scores, key=lambda place: -scores[place])]

    def _pilot(self, target: Target) -> float | None:
        evaluation = self._load(target)
        if (pilot := Pilot.of(evaluation)) is None:
            return None
        earlier = self._earlier(evaluation)
        if self._has_results(target, evaluation) or (earlier and earlier.finished):
            return math.inf
        if earlier is None or earlier.manifest.shuffled:
            out = self._new_folder(evaluation.manifest.model.name)
            with open_writer(evaluation, out, earlier, self.progress, shuffled=True) as writer:
                evaluate(evaluation, writer, self.group, self.progress, pilot)
        return pilot.score

    def _has_results(self, target: Target, evaluation: Evaluation) -> bool:
        return bool(
            target.results
            and result_key(evaluation.manifest, self._digest(evaluation)) in target.results
        )

    def _score(self, target: Target, name: str) -> None:
        found = self._score_suite(target) if self.job.config.sets else self._score_run(target)
        if found is None:
            return
        done, reused = found
        self.state.scored(name, done, reused=reused)
        if done.finished:
            self.register(done, target)
            self.state.scored(name, done, reused=reused)

    def _score_run(self, target: Target) -> tuple[StoredSuite, bool] | None:
        """Return the run and whether it was there already; None if the registry has its results."""
        evaluation, self._read_ahead = self._load(target), False
        if self._has_results(target, evaluation):
            return None
        earlier = self._earlier(evaluation)
        if earlier and earlier.finished:
            store_panels(earlier)
            self.trackers.catch_up(earlier)
            return StoredSuite.of([earlier]), True
        if self._read_ahead and evaluation.data.info.samples is None:
            evaluation = self._load(target)  # The stream has been used up.
        out = self._new_folder(evaluation.manifest.model.name)
        try:
            run = self._evaluate(evaluation, out, earlier)
        except ChangedError:
            run = self._evaluate(self._load(target), out, None)
        return StoredSuite.of([run]), False

    def _score_suite(self, target: Target) -> tuple[StoredSuite, bool] | None:
        """Score a suite, resuming an earlier one of this checkpoint if nothing has changed."""
        model = load(self.job, self.group, self.progress, target.reference)
        open_set = partial(open_data, self.job, model, self.group, self.progress)
        sets = open_in_turn(self.job, open_set)
        if target.results and all(self._has_results(target, each) for each in sets):
            return None

        def evaluate_set(evaluation: Evaluation, out: Path) -> StoredRun:
            return self._evaluate(evaluation, out, None if is_vacant(out) else StoredRun(out))

        name = checkpoint_name(self.job.config)
        for suite in reversed(suites_in(self.state.folder)):
            if any(run.manifest.model.name == name for run in suite.runs):
                with suppress(ChangedError):
                    job = replace(self.job, out=suite.path, resume=True)
                    return run_suite(job, open_set, evaluate_set, self.progress), suite.finished
        job = replace(self.job, out=self._new_folder(name))
        return run_suite(job, open_set, evaluate_set, self.progress), False

    def _load(self, target: Target) -> Evaluation:
        model = load(self.job, self.group, self.progress, target.reference)
        return open_data(self.job, model, self.group, self.progress)

    def _evaluate(self, evaluation: Evaluation, out: Path, earlier: StoredRun | None) -> StoredRun:
        return evaluate_and_summarize(
            self.job, evaluation, out, earlier, self.trackers, self.group, self.progress
        )

    def _earlier(self, evaluation: Evaluation) -> StoredRun | None:
        """Find a finished run of this model on the same data, or else an unfinished one."""
        manifest = evaluation.manifest
        runs = [
            run
            for run in reversed(runs_in(self.state.folder))
            if run.manifest.model.name == manifest.model.name and not changes_since(run, manifest)
        ]
        current = (
            r for r in runs if r.finished and r.manifest.data.digest == self._digest(evaluation)
        )
        return next(current, None) or next((run for run in runs if not run.finished), None)

    def _digest(self, evaluation: Evaluation) -> str:
        if (key := evaluation.manifest.identity[DATA]) not in self.digests:
            self._read_ahead = True
            self.digests[key] = present_digest(evaluation, evaluation.batch_size)
        return self.digests[key]

    def _new_folder(self, checkpoint: str) -> Path:
        name = (
            re.sub(r"[^\w.=+-]+", "-", _SUFFIX.sub("", checkpoint)).strip(".-")[:100]
            or "checkpoint"
        )
        folder, number = self.state.folder / name, 1
        while not is_vacant(folder):
            number += 1
            folder = self.state.folder / f"{name}~{number}"
        return folder
