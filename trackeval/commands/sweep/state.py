"""`.sweep.json`: what a sweep has scored and what has failed, kept up after each checkpoint."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from trackeval.errors import TrackevalError
from trackeval.runs.manifest import DATA
from trackeval.runs.run import FORMAT, LOCK, MANIFEST, SUMMARY, StoredRun, runs_in
from trackeval.runs.sweep_size import SWEEP_STATE, write_sweep_size
from trackeval.utils.files import write_json
from trackeval.utils.text import read_json


class SweepState:
    """The one writer of a sweep's folder."""

    def __init__(self, folder: Path, *, continued: bool, planned: int) -> None:
        """If `continued`, earlier scores stay, also those whose checkpoints have been deleted."""
        self.folder, self._continued, self._planned = folder, continued, planned
        self.runs: dict[str, dict[str, Any]] = {}
        """By the run's folder, so a checkpoint that is overwritten keeps each of its scores."""
        self._failures: dict[str, dict[str, Any]] = {}
        self._lock = FileLock(folder / LOCK, thread_local=False)

    def __enter__(self) -> Self:
        if (self.folder / MANIFEST).exists():
            raise TrackevalError(f"{self.folder}: is a run, not a sweep. Choose another --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(2)
        except Timeout:
            raise TrackevalError(
                f"{self.folder}: another sweep is at work here. Wait, or choose another --out."
            ) from None
        for name, entry in (
            read_sweep_state(self.folder)["runs"] if self._continued else {}
        ).items():
            if (self.folder / name / SUMMARY).is_file():
                self.runs[name] = entry | {"reused": True}
        self._save()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._record_sizes()
        finally:
            self._lock.release()

    @property
    def size(self) -> int:
        return max(self._planned, len(self.runs))

    def scored(self, checkpoint: str, run: StoredRun, *, reused: bool) -> None:
        entry = {"checkpoint": checkpoint, "reused": reused, "registered": run.version}
        self.runs[run.path.name] = self.runs.get(run.path.name, entry) | {"registered": run.version}
        self._failures.pop(checkpoint, None)
        write_sweep_size(run.path, self.size)  # For a version that is registered before the end.
        self._save()

    def failed(self, checkpoint: str, error: str, code: int) -> None:
        self._failures[checkpoint] = {"checkpoint": checkpoint, "error": error, "exit_code": code}
        self._save()

    def _record_sizes(self) -> None:
        """What earlier commands tried here on the same data counts too."""
        by_data = defaultdict(list)
        for run in runs_in(self.folder):
            by_data[run.manifest.identity.get(DATA)].append(run)
        for runs in by_data.values():
            for run in runs:
                write_sweep_size(run.path, len(runs))

    def _save(self) -> None:
        content = {"format": FORMAT, "runs": self.runs, "failed": list(self._failures.values())}
        write_json(self.folder / SWEEP_STATE, content)


def read_sweep_state(folder: Path) -> dict[str, Any]:
    return (
        read_json(folder / SWEEP_STATE)
        if (folder / SWEEP_STATE).is_file()
        else {"runs": {}, "failed": []}
    )
