"""`.sweep.json`: what a sweep has scored and what has failed, kept up after each checkpoint."""

from collections import defaultdict
from pathlib import Path
from typing import Any, Self

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import read_json
from trackeval.runs.manifest import DATA
from trackeval.runs.migrations import FORMAT
from trackeval.runs.run import MANIFEST, SUMMARY, StoredRun
from trackeval.runs.suite import SUITE, StoredSuite, open_folder, stored_in
from trackeval.runs.sweep_size import SWEEP_STATE, write_sweep_size
from trackeval.runs.writer import take_lock
from trackeval.utils.files import write_json


class SweepState:
    """Records a sweep's scores and failures, and locks its folder against other sweeps."""

    def __init__(self, folder: Path, *, continued: bool, planned: int) -> None:
        """With `continued`, earlier scores are kept, even of checkpoints that are gone."""
        self.folder, self._continued, self._planned = folder, continued, planned
        self.runs: dict[str, dict[str, Any]] = {}
        """The scores by run folder, so that an overwritten checkpoint keeps each of its own."""
        self._failures: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        if (self.folder / MANIFEST).exists() or (self.folder / SUITE).exists():
            raise TrackevalError(f"{self.folder}: is a run, not a sweep. Choose another --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = take_lock(self.folder, 2, "another sweep is at work here")
        earlier = read_sweep_state(self.folder)["runs"] if self._continued else {}
        for name, entry in earlier.items():
            if any((self.folder / name / each).is_file() for each in (SUMMARY, SUITE)):
                self.runs[name] = entry | {"reused": True}
        self._save()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._record_sizes()
        finally:
            self._lock.release()

    def first_runs(self) -> dict[str, StoredRun]:
        """Return the runs by their folders' names. A suite is ranked by its first set's run."""
        return {name: open_folder(self.folder / name).first for name in self.runs}

    @property
    def size(self) -> int:
        return max(self._planned, len(self.runs))

    def scored(self, checkpoint: str, run: StoredSuite, *, reused: bool) -> None:
        entry = {"checkpoint": checkpoint, "reused": reused, "registered": run.version}
        self.runs[run.path.name] = self.runs.get(run.path.name, entry) | {"registered": run.version}
        self._failures.pop(checkpoint, None)
        for each in run.runs:  # For a version that is registered before the end.
            write_sweep_size(each.path, self.size)
        self._save()

    def failed(self, checkpoint: str, error: str, code: int) -> None:
        self._failures[checkpoint] = {"checkpoint": checkpoint, "error": error, "exit_code": code}
        self._save()

    def _record_sizes(self) -> None:
        """Note in each run how many were tried here on its data, by earlier commands too."""
        by_data = defaultdict(list)
        for run in (run for stored in stored_in(self.folder) for run in stored.runs):
            by_data[run.manifest.set_name, run.manifest.identity.get(DATA)].append(run)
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
