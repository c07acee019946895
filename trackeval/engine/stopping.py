"""An observer of steps that may end a run."""

from collections.abc import Callable

from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.utils.progress import log

StopRule = Callable[[Records], Stop | None]
"""Decides from each step's records whether to stop. On resuming it first gets all so far."""


def warn_not_stopping(why: str) -> None:
    log.warning(f"The run cannot be stopped early, and goes to the end: {why}.")
