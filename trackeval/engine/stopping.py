"""An observer of steps that may end a run."""

from collections.abc import Callable

from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.utils.progress import log

StopRule = Callable[[Records], Stop | None]
"""Gets each step's records in rank 0; in a resumed run, first all that it has."""


def warn_not_stopping(why: str) -> None:
    log.warning(f"The run cannot be stopped early, and goes to the end: {why}.")
