"""Reading a run folder. Its typed documents and its records are imported only when needed."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import read_json
from trackeval.runs.journal import JournalReader
from trackeval.runs.migrations import upgraded
from trackeval.runs.sync_state import latest_sync_states
from trackeval.utils.files import short_path

if TYPE_CHECKING:
    import pyarrow as pa

    from trackeval.runs.manifest import Manifest
    from trackeval.runs.summary import Summary

MANIFEST = "run.json"
SUMMARY = "summary.json"
REPORT = "report.html"
MEDIA = "media"
LOCK = ".lock"
FINISHED = ("complete", "partial")
_SHOWN = (
    "name",
    "created",
    "model",
    "data",
    "layout",
    "attempts",
    "guesses",
    "error",
    "stopped",
    "suite",
    "threshold",
)


class StoredRun:
    """A run folder, as it stood when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.manifest = _read_manifest(self.path)
        if self.manifest.status == "running" and not has_writer(self.path):
            self.manifest = _read_manifest(self.path)  # It may have ended a moment ago.
            if self.manifest.status == "running":
                self.manifest.status = "interrupted"
        self.id, self.task = self.manifest.id, self.manifest.task
        self.status, self.classes = self.manifest.status, self.manifest.classes
        self.origin: str | None = None
        """The model version that the run was opened from."""
        self.version: dict[str, Any] | None = None
        """Facts about that version, or about the one that the run's pipeline registered."""

    @property
    def reference(self) -> str:
        """The shortest name by which a command finds this run."""
        return self.origin or short_path(self.path)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @cached_property
    def summary(self) -> Summary:
        """The run's results, which are empty unless it finished."""
        from trackeval.runs.summary import Summary

        path = self.path / SUMMARY
        return (
            Summary.parse(upgraded("summary", read_json(path), path), path)
            if self.finished
            else Summary()
        )

    @property
    def metrics(self) -> dict[str, float | None]:
        """Final values; None where a metric is undefined. Empty unless the run finished."""
        return dict(self.summary.metrics)

    @property
    def intervals(self) -> dict[str, list[float]]:
        """Two-sided 95% intervals of the metrics."""
        return dict(self.summary.intervals)

    @property
    def doubts(self) -> list[dict[str, str]]:
        """The `name` and `text` of each piece of evidence that the numbers may be wrong."""
        return [asdict(doubt) for doubt in self.summary.doubts]

    @property
    def samples(self) -> int:
        """The number of samples scored; for an unfinished run, so far."""
        if self.finished:
            return self.summary.samples
        return sum(step["samples"] for step in JournalReader(self.path).steps())

    def records(self) -> pa.Table:
        """Return one row for each sample. `.to_pandas()` makes it a data frame."""
        from trackeval.runs.records import read_records

        return read_records(self.path, self.manifest.records)

    def require_finished(self, action: str) -> None:
        if not self.finished:
            raise TrackevalError(
                f"{self.path}: cannot {action} a run that is {self.status}. "
                "Evaluate the checkpoint to the end first, with `run --resume`."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return what `trackeval show --json` prints."""
        states = latest_sync_states(self.path)
        return {
            **self.summary.model_dump(exclude_unset=True, exclude={"format", "draws"}),
            "id": self.id,
            "path": str(self.path),
            "status": self.status,
            "task": self.task,
            "samples": self.samples,
            "metrics": self.metrics,
            "intervals": self.intervals,
            "classes": self.classes,
            "doubts": self.doubts,
            **self.manifest.model_dump(exclude_unset=True, include=set(_SHOWN)),
            **({"registered": self.version} if self.version else {}),
            "trackers": {name: state.to_dict() for name, state in states.items()},
        }


def _read_manifest(folder: Path) -> Manifest:
    from trackeval.runs.manifest import Manifest

    path = folder / MANIFEST
    if not path.is_file():
        if (folder / "suite.json").is_file():
            raise TrackevalError(f"{folder}: is a suite. Name the folder of one of its sets.")
        problem = f"not a run folder (no {MANIFEST})" if folder.exists() else "no such run folder"
        raise TrackevalError(f"{folder}: {problem}. Give the folder that `trackeval run` printed.")
    manifest = Manifest.parse(upgraded("run", read_json(path), path), path)
    if not (manifest.status and manifest.created):
        raise TrackevalError(
            f"{path}: damaged, 'status' or 'created' is missing. Restore the file."
        )
    if not re.fullmatch(r"[\w-]{1,64}", manifest.id):  # It goes into queries and names.
        raise TrackevalError(f"{path}: damaged, its id is not valid. Restore the file.")
    return manifest


def has_writer(folder: Path) -> bool:
    """Tell whether a process is writing to the folder, by its lock, which dies with it."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / LOCK, timeout=0.05):  # Outwaits another reader's own probe.
            return False
    except Timeout:
        return True
    except OSError:
        return False


def runs_in(folder: Path) -> list[StoredRun]:
    """Open the readable runs in a folder, the oldest first."""
    runs = []
    for path in folder.glob(f"[!.]*/{MANIFEST}"):
        with suppress(TrackevalError):
            runs.append(StoredRun(path.parent))
    return sorted(runs, key=lambda run: run.manifest.created)
