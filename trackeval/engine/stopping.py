"""What the rules that end a run early have in common."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.gating.loaded_run import LoadedRun
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records, data_digest
from trackeval.runs.summary import Summary
from trackeval.utils.progress import log

if TYPE_CHECKING:
    from trackeval.engine.evaluation import Evaluation

StopRule = Callable[[Records], Stop | None]
"""Decides from each step's records whether to stop. On resuming it first gets all so far."""


def as_run(evaluation: Evaluation) -> LoadedRun:
    """Describe the coming run by its samples, without results, so that it can be paired."""
    listed, data = evaluation.listed, evaluation.manifest.data
    data = data.model_copy(update={"digest": data_digest(listed, data.context)})
    manifest = evaluation.manifest.model_copy(update={"data": data})
    directions = {metric.name: metric.higher_is_better for metric in evaluation.metrics}
    summary = Summary(higher_is_better=directions)
    return LoadedRun("this run", manifest, summary, listed, Path()).masked()


def warn_not_stopping(why: str) -> None:
    log.warning(f"The run cannot be stopped early, and goes to the end: {why}.")
