"""What trackeval needs from a model registry."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from trackeval.registry.references import Reference
from trackeval.runs.migrations import upgraded
from trackeval.runs.run import StoredRun

if TYPE_CHECKING:
    from trackeval.registry.page import Page

Entry = dict[str, Any]
IDENTITY = "model"


@dataclass(frozen=True)
class Version:
    """One version of a registered model, as it stood when it was read."""

    reference: Reference
    """Pinned to the version's number."""
    aliases: list[str]
    entries: dict[str, Entry]
    """What trackeval has recorded on the version. Entries are added and never overwritten."""
    fingerprint: str | None = None
    """Identifies the files, if they cannot change."""
    stage: str | None = None
    """MLflow's legacy stage."""
    native: Any = field(default=None, compare=False, repr=False)

    @property
    def number(self) -> str:
        return str(self.reference.version)

    @property
    def identity(self) -> Entry:
        """What the version was made from. It is empty unless trackeval made it."""
        return next(iter(self.of_kind(IDENTITY)), {})

    def of_kind(self, kind: str) -> list[Entry]:
        """Return the `model`, `result`, `move`, `refusal` or `replaced` entries, oldest first."""
        found = [entry for key, entry in self.entries.items() if key.partition("_")[0] == kind]
        found = [upgraded("entry", entry, self.reference) for entry in found]
        return sorted(found, key=lambda entry: entry.get("sequence", 0))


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

    def lacks_run(self, run: StoredRun) -> bool:
        """Whether the run must be delivered to `run_store` before anything is stored for it."""

    def create(self, folder: Path, identity: Entry, run: StoredRun) -> Version:
        """Make a version from the files in a folder."""

    def download(self, version: Version, folder: Path) -> None: ...

    def has_mlmodel(self, version: Version) -> bool | None:
        """Whether MLflow can load the version. None if the registry is not MLflow's."""

    def add_entry(self, version: Version, key: str, entry: Entry) -> None: ...

    def show_result(self, version: Version, page: Page) -> None:
        """Put this on the version's page, in place of the last."""

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Entry:
        """Upload a run's archive. Returns its `location` and a `link` to the run."""

    def has_evidence(self, location: str) -> bool: ...

    def fetch_evidence(self, location: str, folder: Path) -> None:
        """Only for a location that `has_evidence` has accepted."""

    def store_report(self, version: Version, run: StoredRun, report: Path) -> Entry:
        """Upload a page. Returns a `link` to it, and perhaps a `page` within the registry."""

    def set_alias(self, version: Version, alias: Reference) -> None:
        """Raises `TrackevalError` only if the alias has surely not moved."""

    def note_holder(self, version: Version, alias: Reference) -> None:
        """Keep on the model, if it can be, that the alias has had a holder."""

    def last_holder(self, alias: Reference) -> str | None:
        """What `note_holder` kept. It outlasts the version and its entries."""

    def model_names(self) -> list[str]:
        """The registered models, named as `model` is."""
