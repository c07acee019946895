"""The trackers of a command: an outage is a warning, and the wait for them has a limit."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.errors import ProcessError, TrackevalError
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.tracking.delivery import Delivery, labels_for
from trackeval.tracking.destinations import destinations
from trackeval.utils.progress import Progress, log

_CONTACT_SECONDS = 1
_INTERRUPTED_SECONDS = 10


@dataclass
class TrackingSession:
    """Streams the runs that a command makes to the pipeline's trackers."""

    delivery: Delivery
    timeout: float
    progress: Progress
    _checked: bool = False

    @property
    def trackers(self) -> list[str]:
        return self.delivery.trackers

    def check(self) -> None:
        """Warn of trackers that cannot be reached. Only the first call does anything."""
        problems = {} if self._checked else self.delivery.check(_CONTACT_SECONDS)
        self._checked = True
        for tracker, problem in problems.items():
            if problem:
                log.warning(f"{tracker} cannot be reached ({problem}). The run continues.")

    def require_contact(self) -> None:
        with self.progress.phase("contacting the trackers"):
            answers = self.delivery.check(self.timeout)
        for tracker in self.trackers:
            if problem := answers.get(tracker, f"no answer within {self.timeout:g} s"):
                raise TrackevalError(
                    f"{tracker} cannot be reached ({problem}). Check its address and login. The "
                    "model and the data are in order; a real run would finish and wait for `sync`."
                )

    def start(self, folder: Path, manifest: Manifest) -> None:
        self.delivery.start(folder, labels_for(manifest, fill_in=True))

    def catch_up(self, run: StoredRun) -> None:
        if not self.delivery.has_delivered(run.path):
            self.start(run.path, run.manifest)

    def finish(self, seconds: float) -> None:
        if not self.trackers:
            return
        with self.progress.phase(f"delivering to {' and '.join(self.trackers)}"):
            lacking = self.delivery.wait(seconds)
        for folder, state in lacking:
            log.warning(
                f"{state.tracker} does not have the whole run yet ({state.error}). Nothing is "
                f"lost. Deliver the rest with: trackeval sync {shlex.quote(str(folder))}"
            )


@contextmanager
def tracking(config: ResolvedConfig[Pipeline], progress: Progress) -> Iterator[TrackingSession]:
    """Start the pipeline's trackers, and wait for them when the block ends, however it does."""
    pipeline, timeout = config.settings, config.settings.track.timeout
    with Delivery(
        destinations(pipeline.track, pipeline.name, config.references), timeout
    ) as delivery:
        session = TrackingSession(delivery, timeout, progress)
        try:
            yield session
        except BaseException as error:
            stopping = isinstance(error, KeyboardInterrupt | ProcessError)
            session.finish(min(timeout, _INTERRUPTED_SECONDS) if stopping else timeout)
            raise
        session.finish(timeout)
