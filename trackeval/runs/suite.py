"""One model's runs, one for each set of data. A single run is opened as a suite of one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import read_json
from trackeval.runs.migrations import upgraded
from trackeval.runs.run import FINISHED, MANIFEST, StoredRun, has_writer, runs_in
from trackeval.utils.files import short_path

if TYPE_CHECKING:
    from trackeval.runs.manifest import SuiteManifest

SUITE = "suite.json"
SET_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"  # It becomes a folder, a tag and a metric's prefix.
_GRAVITY = ("failed", "stopped", "interrupted", "partial", "complete")


class StoredSuite:
    """The runs in a folder or on a model version, as they stood when they were opened."""

    def __init__(self, path: Path, manifest: SuiteManifest, runs: Sequence[StoredRun]) -> None:
        self.path, self.manifest, self.id = path.absolute(), manifest, manifest.id
        self.runs = list(runs)
        """The runs that have been begun, in the pipeline's order."""
        self.is_suite = bool(manifest.sets)
        """False for a single run, which is shown without a set's name."""
        statuses = [run.status for run in runs]
        self.status = (
            suite_status(self.path, statuses, len(manifest.sets)) if self.is_suite else statuses[0]
        )
        self.origin: str | None = None
        self.version: dict[str, Any] | None = None

    @classmethod
    def of(cls, runs: Sequence[StoredRun], suite_id: str | None = None) -> StoredSuite:
        """Take one run by itself or, with an id, the runs of several sets that share no folder."""
        from trackeval.runs.manifest import SuiteManifest

        first, sets = runs[0], [str(run.manifest.set_name) for run in runs if suite_id]
        known = first.manifest.model_dump(include={"format", "created", "name"})
        suite = cls(first.path, SuiteManifest(id=suite_id or first.id, sets=sets, **known), runs)
        suite.origin, suite.version = first.origin, first.version
        return suite

    @property
    def first(self) -> StoredRun:
        return self.runs[0]

    @property
    def sets(self) -> dict[str, StoredRun]:
        """The runs by the names of their sets. A single run has none."""
        return {str(run.manifest.set_name): run for run in self.runs if self.is_suite}

    @property
    def reference(self) -> str:
        return self.origin or short_path(self.path)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def samples(self) -> int:
        return sum(run.samples for run in self.runs)

    @property
    def metrics(self) -> dict[str, float | None]:
        """The final values, in a suite as `<set>/<metric>`."""
        if not self.is_suite:
            return self.first.metrics
        return {f"{s}/{name}": v for s, run in self.sets.items() for name, v in run.metrics.items()}

    @property
    def doubts(self) -> list[dict[str, str]]:
        """The runs' doubts. In a suite, each has its set's name under `set`."""
        if not self.is_suite:
            return self.first.doubts
        return [each | {"set": name} for name, run in self.sets.items() for each in run.doubts]

    def require_finished(self, action: str) -> None:
        if not self.is_suite:
            self.first.require_finished(action)
        elif not self.finished:
            raise TrackevalError(
                f"{self.path}: cannot {action} a suite that is {self.status}. "
                "Evaluate all of its sets to the end first, with `run --resume`."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return what `trackeval show --json` prints."""
        registered = {"registered": self.version} if self.version else {}
        if not self.is_suite:
            return self.first.to_dict() | registered
        sets = {name: run.to_dict() for name, run in self.sets.items()}
        first = next(iter(sets.values()), {})
        return {
            "id": self.id,
            "path": str(self.path),
            "status": self.status,
            "name": self.manifest.name,
            "created": self.manifest.created,
            **{name: first[name] for name in ("task", "model") if name in first},
            "samples": self.samples,
            "metrics": self.metrics,
            "doubts": self.doubts,
            "sets": sets,
            **registered,
        }


def suite_status(folder: Path, begun: Sequence[str], sets: int) -> str:
    """Derive a suite's status from those of its begun runs and the number of its sets."""
    statuses = {*begun, "interrupted"} if len(begun) < sets else set(begun)
    status = next((each for each in _GRAVITY if each in statuses), "running")
    is_running = "running" in statuses or (status == "interrupted" and has_writer(folder))
    return "running" if is_running else status


def open_folder(path: Path) -> StoredSuite:
    return read_suite(path) if (path / SUITE).is_file() else StoredSuite.of([StoredRun(path)])


def read_suite(path: Path) -> StoredSuite:
    from trackeval.runs.manifest import SuiteManifest

    document = upgraded("suite", read_json(path / SUITE), path / SUITE)
    manifest = SuiteManifest.parse(document, path / SUITE)
    if not manifest.sets or not all(re.fullmatch(SET_NAME, name) for name in manifest.sets):
        raise TrackevalError(f"{path / SUITE}: damaged, 'sets' is not valid. Restore the file.")
    sets = {n: StoredRun(path / n) for n in manifest.sets if (path / n / MANIFEST).is_file()}
    for name, run in sets.items():
        place = run.manifest.suite
        if place is None or (place.id, place.set) != (manifest.id, name):
            raise TrackevalError(
                f"{run.path}: is not the run that this suite made for the set {name}. Put that "
                "one back, or remove the folder and use `run --resume`."
            )
    return StoredSuite(path, manifest, list(sets.values()))


def suites_in(folder: Path) -> list[StoredSuite]:
    """Open the readable suites in a folder, the oldest first."""
    suites = []
    for path in folder.glob(f"[!.]*/{SUITE}"):
        with suppress(TrackevalError):
            suites.append(read_suite(path.parent))
    return sorted(suites, key=lambda suite: suite.manifest.created)


def stored_in(folder: Path) -> list[StoredSuite]:
    return [*(StoredSuite.of([run]) for run in runs_in(folder)), *suites_in(folder)]
