"""Where a run is to be delivered, from the pipeline and each tracker's own environment."""

import importlib.util
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackeval.config.documents import Key
from trackeval.config.pipeline import MlflowSettings, Track, WandbSettings
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.digests import json_digest
from trackeval.runs.sync_state import SyncState, read_sync_states
from trackeval.utils.files import home
from trackeval.utils.secrets import expand_known, without_credentials

_MLFLOW_SCHEMES = re.compile(r"https?://[^/]|sqlite:///.|databricks|(postgresql|mysql|mssql)[+:]")


@dataclass(frozen=True)
class Destination:
    """A tracker, and the place in it that a run goes to."""

    tracker: str
    settings: dict[str, Any]
    """The settings ready for use, which may hold credentials."""
    stored: dict[str, Any]
    """The settings as they were written, without credentials."""

    @property
    def key(self) -> str:
        return json_digest(_public(self.settings))[3:15]

    def state(self, folder: Path) -> SyncState:
        return SyncState(self.tracker, self.key, self.stored).reloaded(folder)


def destinations(track: Track, name: str, references: Mapping[Key, str]) -> list[Destination]:
    """List where a run goes. The pipeline's `name` is the default experiment and project."""
    found = {
        "mlflow": track.mlflow and _mlflow(track.mlflow, name, track.tags),
        "wandb": track.wandb and _wandb(track.wandb, name),
    }
    result = []
    for tracker, settings in found.items():
        if not settings:
            continue
        if importlib.util.find_spec(tracker) is None:
            raise TrackevalError(
                f"{tracker} is not installed. Run `pip install {tracker}`, or set track=none."
            )
        written = {key: references.get(("track", tracker, key), v) for key, v in settings.items()}
        result.append(Destination(tracker, settings, _public(written)))
    return result


def remembered(state: SyncState) -> Destination:
    """Rebuild a destination from a run folder, with credentials from today's environment."""
    settings = {name: expand_known(value) for name, value in state.settings.items()}
    if "uri" in settings:
        settings["uri"] = settings["uri"].rstrip("/")
    destination = Destination(state.tracker, settings, state.settings)
    # The hash shows that the references stand for what they did when the user wrote them.
    if destination.key != state.key or _public(state.settings) != state.settings:
        raise TrackevalError(
            f"The run's {state.tracker} destination {state.settings} needs environment "
            f"variables as they were. Export them, or name a destination: track.{state.tracker}.…"
        )
    if "uri" in settings:
        settings["uri"] = with_known_credentials(settings["uri"])
    return destination


def states_in_store(folder: Path, uri: str) -> list[SyncState]:
    """Return a run's destinations within one MLflow store, the latest last."""
    return [
        state
        for state in read_sync_states(folder)
        if state.tracker == "mlflow"
        and without_credentials(expand_known(state.settings["uri"])).rstrip("/")
        == without_credentials(uri)
    ]


def with_known_credentials(uri: str) -> str:
    from_environment = os.environ.get("MLFLOW_TRACKING_URI", "").rstrip("/")
    return from_environment if without_credentials(from_environment) == uri else uri


def embedded_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def is_embedded(uri: str) -> bool:
    """Whether this is the store that trackeval keeps for a project, here or elsewhere."""
    return (path := sqlite_path(uri)) is not None and path.match(".trackeval/mlflow.db")


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def checked_mlflow_uri(uri: str, origin: str) -> str:
    scheme = uri.partition(":")[0]
    if not _MLFLOW_SCHEMES.match(uri) and not _is_plugin_scheme(scheme):
        raise UsageError(
            f"{origin}: MLflow cannot use {without_credentials(uri)!r}. Give http://host:port, "
            "https://…, sqlite:///file.db or databricks; it no longer writes to plain folders."
        )
    if path := sqlite_path(uri):
        return f"sqlite:///{path.absolute()}"
    return uri.rstrip("/")


def _is_plugin_scheme(scheme: str) -> bool:
    from importlib.metadata import entry_points

    return scheme in entry_points(group="mlflow.tracking_store").names


def _public(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: without_credentials(value) for name, value in settings.items()}


def _mlflow(given: MlflowSettings, name: str, tags: Mapping[str, str]) -> dict[str, Any]:
    uri = given.uri or os.environ.get("MLFLOW_TRACKING_URI") or embedded_uri()
    uri = checked_mlflow_uri(uri, "track.mlflow.uri" if given.uri else "MLFLOW_TRACKING_URI")
    for tag in tags:
        if not re.fullmatch(r"[\w. -]+(/[\w. -]+)*", tag) or len(tag) > 250:
            raise UsageError(f"track.tags: MLflow refuses {tag!r}. Use letters, digits and _-./")
    experiment = given.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not experiment and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return {"uri": uri, "experiment_id": number}
    return {"uri": uri, "experiment": experiment or name}


def _wandb(given: WandbSettings, name: str) -> dict[str, Any]:
    settings = {
        "project": given.project or os.environ.get("WANDB_PROJECT") or name,
        "entity": given.entity or os.environ.get("WANDB_ENTITY"),
        "mode": given.mode or os.environ.get("WANDB_MODE"),
    }
    if not re.fullmatch(r"[^/\\#?%:]{1,128}", project := str(settings["project"])):
        raise UsageError(
            f"track.wandb.project: W&B refuses {project!r}. Use at most 128 characters and none "
            "of / \\ # ? % :. A team goes in track.wandb.entity."
        )
    if settings["mode"] == "disabled":
        return {}
    return {key: value for key, value in settings.items() if value}
