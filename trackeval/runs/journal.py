"""`journal.jsonl`: what happened and when, one event on each line, only ever appended."""

import errno
import json
import os
import time
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError

JOURNAL = "journal.jsonl"

Event = dict[str, Any]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def step_series(step: Event) -> str:
    """Return the step's series: `eval` for a batch, or `sweep` for a sweep's checkpoint."""
    return str(step.get("series", "eval"))


def step_axis(step: Event) -> int:
    """Where the step is drawn: a batch at its number, a checkpoint at its training step."""
    return int(step["at" if "at" in step else "step"])


class JournalWriter:
    """Appends whole lines to a journal."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / JOURNAL).open("a+b", buffering=0)
        self._drop_torn_line()

    def append(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "time": now_ms(), **fields}, allow_nan=False)
        content = line.encode() + b"\n"
        if self._file.write(content) != len(content):
            self._drop_torn_line()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._file.name)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _drop_torn_line(self) -> None:
        self._file.seek(0)
        self._file.truncate(self._file.readall().rfind(b"\n") + 1)


class JournalReader:
    """Tails a journal. A last line that is still being written, or was torn, is left unread."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL
        self._offset = 0
        self.events: list[Event] = []

    def steps(self) -> list[Event]:
        return [event for event in self.read() if event["event"] == "step"]

    def read(self) -> list[Event]:
        if not self._path.exists():  # The run was killed in its first moment.
            return self.events
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                try:
                    self.events.append(_whole(json.loads(line)))
                except (ValueError, LookupError, TypeError, RecursionError):
                    raise TrackevalError(
                        f"{self._path}, line {len(self.events) + 1}: damaged. "
                        "Restore the run folder or evaluate again."
                    ) from None
                self._offset += len(line)
        return self.events


def _whole(event: Event) -> Event:
    needed = ("time", "step", "samples", "metrics") if event["event"] == "step" else ("time",)
    return event | {name: event[name] for name in needed}
