"""What trackeval needs from a model registry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from trackeval.registry.references import Reference
from trackeval.runs.run import StoredRun, check_format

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
    native: Any = field(default=None, compare=False, repr=False)

    @property
    def number(self) -> str:
        return str(self.reference.version)

    def of_kind(self, kind: str) -> list[Entry]:
        """Return the `model`, `result` or `move` entries, oldest first."""
        found = [entry for key, entry in self.entries.items() if key.partition("_")[0] == kind]
        for entry in found:
            check_format(entry, self.reference)
        return sorted(found, key=lambda entry: entry.get("sequence", 0))


class Registry(Protocol):
    """One registered model. `None` and empty lists are answers from the registry, never errors."""

    model: Reference
    store: str
    """The registry's address, without credentials."""

    @property
    def uri(self) -> str | None:
        """What `--registry-uri` would be for this registry; it may hold credentials."""

    def versions(self) -> list[Version]:
        """Return every version, oldest first."""

    def find(self, reference: Reference) -> Version | None: ...

    def lacks_run(self, run: StoredRun) -> bool:
        """Whether the run must be delivered to `uri` before `create` or `store_evidence`."""

    def create(self, folder: Path, identity: Entry, run: StoredRun) -> Version:
        """Make a version from the files in a folder."""

    def download(self, version: Version, folder: Path) -> None: ...

    def add_entry(self, version: Version, key: str, entry: Entry) -> None: ...

    def show_result(self, version: Version, headline: Mapping[str, Any]) -> None:
        """Put these values on the version's page, in place of the last ones."""

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Entry:
        """Upload a run's archive. Returns its `location` and a `link` to the run."""

    def fetch_evidence(self, location: str, folder: Path) -> None: ...

    def set_alias(self, version: Version, alias: str) -> None: ...
