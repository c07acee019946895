"""How the library tells a front end what it is doing. This base class stays silent."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from trackeval.predict.documents import ResolvedSetting
from trackeval.utils.credentials import mask
from trackeval.utils.streams import defused

log = logging.getLogger("trackeval")


def _as_text(record: logging.LogRecord) -> bool:
    """Make a warning fit for any handler, since it may quote a sample's id or a class's name."""
    record.msg, record.args = defused(mask(record.getMessage())), ()
    return True


log.addFilter(_as_text)


class Progress:
    """Receives the phases of a command and the work done in them."""

    owns_stdout = False
    """Whether what the user's code prints must go to stderr, since stdout is for results."""

    def heading(self, text: str, kind: str = "checkpoint") -> None:
        """Begin on the next of several checkpoints."""

    def decided(self, settings: Sequence[ResolvedSetting]) -> None:
        """Show the settings that were worked out, before the evaluation starts."""

    @contextmanager
    def phase(
        self, name: str, total: int | None = None, unit: str = "", done: int = 0
    ) -> Iterator[None]:
        """Enclose a piece of work. Without a unit it is a wait that has no measure."""
        yield

    def advance(self, count: int, running: Mapping[str, float] | None = None) -> None:
        """Count work done in the current phase."""
