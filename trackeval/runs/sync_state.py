"""`delivery/*.json`: how far the run has reached each tracker destination."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from trackeval.predict.text_files import read_json
from trackeval.utils.files import write_json

DELIVERY = "delivery"


@dataclass
class SyncState:
    """How much of a run one tracker destination has."""

    tracker: str
    key: str
    settings: dict[str, Any] = field(default_factory=dict)
    """The destination as it was written, without credentials."""
    used: int = 0
    """When the destination was last named, in milliseconds."""
    cursor: int = 0
    """The number of steps that the tracker has accepted."""
    files: int = 0
    """The number of files that it has accepted, where they go one by one."""
    run_id: str | None = None
    url: str | None = None
    synced: bool = False
    """True only once the finished run has been read back from the tracker."""
    offline: bool = False
    error: str | None = None
    status: str | None = None
    """The run's status when it was delivered; it changes if the run is resumed."""

    @property
    def whole(self) -> bool:
        return (self.synced or self.offline) and not self.error

    def path(self, folder: Path) -> Path:
        return folder / DELIVERY / f"{self.tracker}-{self.key}.json"

    def save(self, folder: Path) -> None:
        write_json(self.path(folder), asdict(self))

    def reloaded(self, folder: Path) -> "SyncState":
        """Return what is on disk for this destination, or this state if there is nothing."""
        return _read(self.path(folder)) if self.path(folder).exists() else self

    def to_dict(self) -> dict[str, Any]:
        optional = {"url": self.url, "offline": self.offline, "error": self.error}
        return {
            **self.settings,
            "run_id": self.run_id,
            "synced": self.synced,
            **{name: value for name, value in optional.items() if value},
        }


def read_sync_states(folder: Path) -> list[SyncState]:
    """Return every destination of a run, the latest last."""
    return sorted(map(_read, (folder / DELIVERY).glob("*.json")), key=lambda r: r.used)


def latest_sync_states(folder: Path) -> dict[str, SyncState]:
    """Return each tracker's latest destination."""
    return {state.tracker: state for state in read_sync_states(folder)}


def _read(path: Path) -> SyncState:
    known = {spec.name for spec in fields(SyncState)}
    return SyncState(**{name: value for name, value in read_json(path).items() if name in known})
