"""A sweep's final metrics against the training step, as one more run for the trackers.

Its journal has a step for each checkpoint, so it is delivered, and can be synced, like any other.
"""

import re
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.engine.sweep.state import SweepState
from trackeval.runs.manifest import Manifest, ModelInfo
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import open_folder
from trackeval.runs.summary import Summary
from trackeval.runs.writer import RunWriter
from trackeval.tracking.session import TrackingSession


def training_step(run: StoredRun) -> int | None:
    """Return the step that the checkpoint states, or else the last whole number in its name."""
    model = run.manifest.model
    if model.step is not None:
        return int(model.step)
    named = re.findall(r"(?:step|iter|epoch)\D?(\d{1,12})", model.name)
    numbers = named or re.findall(r"(?<![\d.])\d{1,12}(?!\d|\.\d)", model.name)
    return int(numbers[-1]) if numbers else None


class SweepCurve:
    """Draws each checkpoint's results once."""

    def __init__(
        self, folder: Path, config: ResolvedConfig[Pipeline], trackers: TrackingSession
    ) -> None:
        self._folder, self._config, self._trackers = folder, config, trackers
        self._stack, self._drawn, self._samples = ExitStack(), set[str](), 0
        self._writer: RunWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with self._stack:
            if self._writer:  # A curve is whole wherever it stops.
                self._writer.finish("complete", Summary(samples=self._samples, metrics={}))

    def extend(self, state: SweepState) -> None:
        """Draw the new points. A sweep that has only found its work done draws nothing."""
        if not self._trackers.trackers or all(e["reused"] for e in state.runs.values()):
            return
        runs = [open_folder(self._folder / name) for name in state.runs if name not in self._drawn]
        runs = [run for run in runs if run.finished]
        places = [(training_step(run.first), len(self._drawn) + n) for n, run in enumerate(runs)]
        points = [(order if step is None else step) for step, order in places]
        for at, run in sorted(zip(points, runs, strict=True), key=lambda point: point[0]):
            self._writer = self._writer or self._start(run.first)
            values = {name: value for name, value in run.metrics.items() if value is not None}
            self._writer.add_step(len(self._drawn), 0, values, series="sweep", at=at, run=run.id)
            self._drawn.add(run.path.name)
            self._samples = run.samples

    def _start(self, like: StoredRun) -> RunWriter:
        pipeline = self._config.stored()
        pipeline["track"]["run_name"] = f"{pipeline['track']['run_name'] or pipeline['name']} sweep"
        manifest = Manifest(
            **like.manifest.model_dump(
                exclude_unset=True, include={"name", "task", "protocol", "data"}
            ),
            pipeline=pipeline,
            series="sweep",
            model=ModelInfo(name="sweep", source=pipeline["load"]["checkpoint"], digest=None),
        )
        folder = self._folder / f".curve-{secrets.token_hex(4)}"
        writer = self._stack.enter_context(RunWriter(folder, manifest, self._config.mask))
        self._trackers.start(writer.path, writer.manifest)
        return writer
