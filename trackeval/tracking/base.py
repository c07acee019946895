"""What the uploader needs from a tracker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from trackeval.runs.journal import Event
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import SyncState


@dataclass(frozen=True)
class Labels:
    """The name and the tags of a tracker's run."""

    run_name: str
    tags: dict[str, str] = field(default_factory=dict)

    def name_of(self, set_name: str | None) -> str:
        return f"{self.run_name} {set_name}" if set_name else self.run_name


class Tracker(Protocol):
    """One experiment tracker. Every method may be repeated or interrupted.

    The constructor makes no request. It and `contact` raise `TrackevalError` for a configuration
    that can never work; any other exception is an outage.
    """

    def contact(self) -> None:
        """Check the connection, the login and the experiment, without creating a run."""

    def open(self, run: StoredRun, labels: Labels, state: SyncState) -> None:
        """Find or create the tracker's run, and set the state's id, address and cursor."""

    def send(self, steps: Sequence[Event]) -> None: ...

    def finish(self, run: StoredRun, journal: Sequence[Event]) -> None:
        """Send the results and end the tracker's run."""

    def holds(self, run: StoredRun, steps: Sequence[Event], state: SyncState) -> bool:
        """Read back, and tell whether the tracker has every step and the results."""

    def is_refusal(self, error: Exception) -> bool:
        """Tell whether trying again with the same login is pointless."""
