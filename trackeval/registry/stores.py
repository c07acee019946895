"""Which store a reference means, and opening the registry there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.registry.base import Registry
from trackeval.registry.errors import registry_errors
from trackeval.registry.references import Reference
from trackeval.runs.sync_state import latest_sync_states
from trackeval.tracking.destinations import (
    checked_mlflow_uri,
    embedded_uri,
    is_embedded,
    remembered,
    sqlite_path,
)
from trackeval.tracking.mlflow_store import (
    bounded_requests,
    is_database,
    is_databricks,
    is_unity_catalog,
)


@dataclass(frozen=True)
class MlflowUris:
    """What a command was told about MLflow's addresses. The environment fills the gaps."""

    registry: str | None = None
    """`--registry-uri`."""
    tracking: str | None = None
    """The pipeline's `track.mlflow.uri`."""
    run_folder: Path | None = None
    """A run on this machine. Its latest store is used if no other is named."""

    def registry_uri(self) -> str:
        if self.registry == "":
            raise TrackevalError("--registry-uri is empty. Check the secret or variable behind it.")
        if uri := self.registry or os.environ.get("MLFLOW_REGISTRY_URI"):
            return checked_mlflow_uri(
                uri, "--registry-uri" if self.registry else "MLFLOW_REGISTRY_URI"
            )
        tracking = self.tracking_uri()  # On Databricks, MLflow's own default is Unity Catalog.
        return tracking.replace("databricks", "databricks-uc", is_databricks(tracking))

    def stores(self) -> tuple[str, str, str]:
        """Return the registry, the store for our runs and files, and the one for other people's.

        Ours go to the registry's own server, so that its address is all that a reader needs.
        Unity Catalog and a bare database have no place for files.
        """
        registry = self.registry_uri()
        named = self.tracking or os.environ.get("MLFLOW_TRACKING_URI")
        tracking = self.tracking_uri() if named else registry
        if (path := sqlite_path(tracking)) and not path.exists():
            tracking = registry
        if is_unity_catalog(registry):
            if not tracking.startswith("http") and not is_databricks(tracking):
                tracking = registry.replace("databricks-uc", "databricks")
            return registry, tracking, tracking
        if is_database(registry) and not sqlite_path(registry) and tracking.startswith("http"):
            return registry, tracking, tracking
        return registry, registry, tracking

    def tracking_uri(self) -> str:
        if uri := self.tracking or os.environ.get("MLFLOW_TRACKING_URI"):
            return checked_mlflow_uri(uri, "MLFLOW_TRACKING_URI")
        latest = latest_sync_states(self.run_folder).get("mlflow") if self.run_folder else None
        uri = remembered(latest).settings["uri"] if latest else None
        if (uri is None or is_embedded(uri)) and os.environ.get("GITHUB_ACTIONS") == "true":
            raise TrackevalError(
                "No MLflow server is named, and in GitHub Actions the embedded store would only "
                "look like an empty registry. Set MLFLOW_TRACKING_URI; is its secret empty?"
            )
        return uri or embedded_uri()


def check_usable(reference: Reference, uris: MlflowUris) -> None:
    """Check what needs no request: that there is an address and a login, and W&B is online."""
    if reference.registry == "mlflow":
        uris.registry_uri()
        return
    with registry_errors(reference, "W&B"):
        from trackeval.tracking import wandb_session

        if wandb_session.is_offline():
            raise TrackevalError(f"{reference}: W&B is set to offline. Set WANDB_MODE=online.")
        wandb_session.require_login()


@contextmanager
def open_registry(
    reference: Reference, uris: MlflowUris, *, create: bool = False
) -> Iterator[Registry]:
    """Open a model's registry. In the block, its client's errors become `TrackevalError`."""
    check_usable(reference, uris)
    if reference.registry == "wandb":
        with registry_errors(reference, "W&B"):
            from trackeval.registry.wandb_registry import WandbRegistry

            yield WandbRegistry(reference.model)
        return
    uri, run_store, tracking = uris.stores()
    path = sqlite_path(uri)
    if path and not create and not path.exists() and path.parent != Path.cwd() / ".trackeval":
        raise TrackevalError(f"{path}: no MLflow store is there. Check --registry-uri.")
    with registry_errors(reference, uri), bounded_requests():
        from trackeval.registry.mlflow_registry import MlflowRegistry

        yield MlflowRegistry(reference.model, uri, run_store, tracking)
