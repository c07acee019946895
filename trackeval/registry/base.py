"""What trackeval needs from a model registry."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from trackeval.predict.documents import JsonModel
from trackeval.registry.entries import Contents, Decision, Evidence, Link, Result
from trackeval.registry.references import Reference
from trackeval.runs.migrations import FORMAT, upgraded
from trackeval.runs.run import StoredRun

if TYPE_CHECKING:
    from trackeval.registry.page import Page

StoredEntry = dict[str, Any]
"""An entry as a registry keeps it. Its key begins with its kind, such as `result_`."""
CONTENTS = "model"
Mark = Literal["done", "withdrawn"]
_Entry = TypeVar("_Entry", bound=JsonModel)


def stored_form(entry: JsonModel) -> StoredEntry:
    return entry.to_dict() | {"format": FORMAT}


@dataclass(frozen=True)
class Version:
    """One version of a registered model, as it stood when it was read."""

    reference: Reference
    """The reference to this version by its number."""
    aliases: list[str]
    entries: dict[str, StoredEntry]
    """What trackeval has recorded on the version. The properties below read it, oldest first."""
    fingerprint: str | None = None
    """Identifies the files, if they cannot change."""
    stage: str | None = None
    """MLflow's legacy stage."""
    native: Any = field(default=None, compare=False, repr=False)

    @property
    def number(self) -> str:
        return str(self.reference.version)

    @cached_property
    def contents(self) -> Contents | None:
        """What the version was made from, or None if another tool made it."""
        return next(iter(self._read(CONTENTS, Contents)), None)

    @property
    def was_packed_to_load(self) -> bool:
        """Whether trackeval made the version, with all that is needed to load it."""
        return bool(self.contents and self.contents.card and not self.contents.not_loadable)

    @property
    def weights(self) -> str | None:
        """The digest of the version's weights, if trackeval has ever seen them."""
        known = [self.contents] if self.contents else [result.model for result in self.results]
        return next(filter(None, (model.digest for model in known)), None)

    @cached_property
    def results(self) -> list[Result]:
        return sorted(self._read("result", Result), key=lambda result: result.sequence)

    @property
    def latest_of_each_set(self) -> dict[str, Result]:
        """Each set's latest result. Empty unless the version's latest result is of a suite."""
        if not self.results or not self.results[-1].set:
            return {}
        return {result.set: result for result in self.results if result.set}

    @cached_property
    def moves(self) -> list[Decision]:
        """The moves of any alias to this version that were begun."""
        return sorted(self._read("move", Decision), key=lambda move: move.sequence)

    @cached_property
    def refusals(self) -> list[Decision]:
        return self._read("refusal", Decision)

    @cached_property
    def takebacks(self) -> list[Decision]:
        """The rollbacks that took an alias from this version."""
        return self._read("replaced", Decision)

    @cached_property
    def decisions(self) -> list[Decision]:
        """The promotions of this version that were completed or refused."""
        done = [m for m in self.moves if m.action == "promote" and self.is_marked(m, "done")]
        return sorted([*done, *self.refusals], key=lambda each: (each.attempt, each.time))

    def is_marked(self, move: Decision, mark: Mark) -> bool:
        return f"{mark}_{move.id}" in self.entries

    def _read(self, kind: str, model: type[_Entry]) -> list[_Entry]:
        found = []
        for key, entry in self.entries.items():
            if key.partition("_")[0] == kind:
                current = upgraded("entry", entry, self.reference)
                found.append(model.parse(current, f"{self.reference}, the record {key}"))
        return found


class Registry(Protocol):
    """One registered model. `None` and empty lists are answers from the registry, never errors."""

    model: Reference
    store: str
    """The registry's address, without credentials."""

    @property
    def uri(self) -> str | None:
        """What `--registry-uri` would be for this registry; it may hold credentials."""

    @property
    def run_store(self) -> str | None:
        """The MLflow store that holds the runs, files and evidence of new versions."""

    def versions(self) -> list[Version]:
        """Return every version, oldest first."""

    def find(self, reference: Reference) -> Version | None: ...

    def beside(self, name: str) -> Registry | None:
        """Open another model in the same store, if a served version can fetch from there."""

    def lacks_run(self, run: StoredRun) -> bool:
        """Whether the run must be delivered to `run_store` before anything is stored for it."""

    def create(self, folder: Path, contents: Contents, run: StoredRun) -> Version:
        """Make a version from the files in a folder."""

    def download(self, version: Version, folder: Path) -> None: ...

    def has_mlmodel(self, version: Version) -> bool | None:
        """Whether MLflow can load the version. None if the registry is not MLflow's."""

    def why_out_of_reach(self, version: Version) -> str | None:
        """Return the reason if the version's files are on a disk that others cannot read."""

    def add_entry(self, version: Version, key: str, entry: StoredEntry) -> None: ...

    def show_result(self, version: Version, page: Page) -> None:
        """Show the page on the version, in place of the previous one."""

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Evidence:
        """Upload a run's archive."""

    def has_evidence(self, location: str) -> bool: ...

    def fetch_evidence(self, location: str, folder: Path) -> None:
        """Download a run's archive from a location that `has_evidence` has accepted."""

    def store_report(self, version: Version, run: StoredRun, report: Path) -> Link:
        """Upload a promotion's report."""

    def set_alias(self, version: Version, alias: Reference) -> None:
        """Point the alias at the version. `TrackevalError` means that the registry refused."""

    def note_holder(self, version: Version, alias: Reference) -> None:
        """Record on the model, if the registry can, that the alias has had a holder."""

    def last_holder(self, alias: Reference) -> str | None:
        """Return the number that `note_holder` recorded, even if that version was deleted."""

    def model_names(self) -> list[str]:
        """List the store's registered models, named as `model` is."""
