"""A suite: one model on several sets of data, as one ordinary run for each set."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import read_json
from trackeval.runs.migrations import upgraded
from trackeval.runs.run import FINISHED, StoredRun, has_writer, runs_in
from trackeval.utils.files import short_path

if TYPE_CHECKING:
    from trackeval.runs.manifest import SuiteManifest

SUITE = "suite.json"
SET_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"  # It becomes a folder, a tag and a metric's prefix.
_GRAVITY = ("failed", "stopped", "interrupted", "partial", "complete")


class StoredSuite:
    """A suite's folder, or a version's results for several sets, as they stood when opened."""

    def __init__(self, path: Path, manifest: SuiteManifest, sets: Mapping[str, StoredRun]) -> None:
        self.path, self.manifest, self.id = path.absolute(), manifest, manifest.id
        self.sets = dict(sets)
        """The runs that have been begun, in the pipeline's order."""
        self.status = suite_status(
            self.path, [run.status for run in sets.values()], len(manifest.sets)
        )
        self.origin: str | None = None
        self.version: dict[str, Any] | None = None

    @property
    def reference(self) -> str:
        return self.origin or short_path(self.path)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED

    @property
    def samples(self) -> int:
        return sum(run.samples for run in self.sets.values())

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each set's, as `<set>/<metric>`."""
        return {f"{s}/{name}": v for s, run in self.sets.items() for name, v in run.metrics.items()}

    @property
    def doubts(self) -> list[dict[str, str]]:
        """Each set's, with its name under `set`."""
        return [each | {"set": name} for name, run in self.sets.items() for each in run.doubts]

    def require_finished(self, action: str) -> None:
        if not self.finished:
            raise TrackevalError(
                f"{self.path}: cannot {action} a suite that is {self.status}. "
                "Evaluate all of its sets to the end first, with `run --resume`."
            )

    def to_dict(self) -> dict[str, Any]:
        """Return what `trackeval show --json` prints."""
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
            **({"registered": self.version} if self.version else {}),
        }


Stored = StoredRun | StoredSuite


def suite_status(folder: Path, begun: Sequence[str], sets: int) -> str:
    """From the statuses of the runs that have been begun, and the number of sets."""
    statuses = {*begun, "interrupted"} if len(begun) < sets else set(begun)
    status = next((each for each in _GRAVITY if each in statuses), "running")
    is_running = "running" in statuses or (status == "interrupted" and has_writer(folder))
    return "running" if is_running else status


def open_folder(path: Path) -> Stored:
    return read_suite(path) if (path / SUITE).is_file() else StoredRun(path)


def read_suite(path: Path) -> StoredSuite:
    from trackeval.runs.manifest import SuiteManifest

    document = upgraded("suite", read_json(path / SUITE), path / SUITE)
    manifest = SuiteManifest.parse(document, path / SUITE)
    if not manifest.sets or not all(re.fullmatch(SET_NAME, name) for name in manifest.sets):
        raise TrackevalError(f"{path / SUITE}: damaged, 'sets' is not valid. Restore the file.")
    sets = {n: StoredRun(path / n) for n in manifest.sets if (path / n / "run.json").is_file()}
    for name, run in sets.items():
        place = run.manifest.suite
        if place is None or (place.id, place.set) != (manifest.id, name):
            raise TrackevalError(
                f"{run.path}: is not the run that this suite made for the set {name}. Put that "
                "one back, or remove the folder and use `run --resume`."
            )
    return StoredSuite(path, manifest, sets)


def runs_of(stored: Stored) -> list[StoredRun]:
    return list(stored.sets.values()) if isinstance(stored, StoredSuite) else [stored]


def suites_in(folder: Path) -> list[StoredSuite]:
    """The suites that can be read, the oldest first."""
    suites = []
    for path in folder.glob(f"[!.]*/{SUITE}"):
        with suppress(TrackevalError):
            suites.append(read_suite(path.parent))
    return sorted(suites, key=lambda suite: suite.manifest.created)


def stored_in(folder: Path) -> list[Stored]:
    return [*runs_in(folder), *suites_in(folder)]
