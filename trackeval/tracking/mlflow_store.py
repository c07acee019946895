"""Connecting to an MLflow store, for tracking and for the registry alike."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from trackeval.errors import TrackevalError
from trackeval.tracking.destinations import sqlite_path

# MLflow's own defaults block for four minutes on a closed port, and print links to stdout.
ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


@contextmanager
def bounded_requests() -> Iterator[None]:
    """Apply our defaults in this process for a while. No uploader retries here, so MLflow may."""
    defaults = ENVIRONMENT | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def unless_absent(get: Callable[..., Any], *identifier: str | None) -> Any:
    """Return None if the store says that the thing does not exist. Any other error is raised."""
    from mlflow.exceptions import MlflowException

    try:
        return get(*identifier)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def check_writable(uri: str) -> None:
    if not (path := sqlite_path(uri)):
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with path.open("rb+") as file:
                if file.read(15) not in (b"", b"SQLite format 3"):
                    raise OSError(0, "it is not an SQLite database")
        elif not os.access(path.parent, os.W_OK):
            raise OSError(0, "its folder is read-only")
    except OSError as error:
        raise TrackevalError(
            f"{path}: MLflow cannot keep its store here ({error.strerror}). "
            "Set track.mlflow.uri, or track=none."
        ) from None


def connect(uri: str) -> Any:
    from mlflow import MlflowClient

    if path := sqlite_path(uri):
        with FileLock(f"{path}.lock"):
            if not path.exists():
                _create_database(path)
            return MlflowClient(uri, uri)
    return MlflowClient(uri, uri)


def experiment_id(client: Any, uri: str, name: str) -> str:
    """Find or create an experiment. An SQLite store keeps its artifacts beside the database."""
    from mlflow.exceptions import MlflowException

    if (experiment := client.get_experiment_by_name(name)) is None:
        path = sqlite_path(uri)
        try:
            location = (path.parent / "mlartifacts").as_uri() if path else None
            return str(client.create_experiment(name, artifact_location=location))
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise  # Otherwise another run created it first, or only the reply was lost.
    return str(experiment.experiment_id)


def _create_database(path: Path) -> None:
    """Build the schema under another name: a half-migrated database is beyond repair."""
    from mlflow import MlflowClient

    draft = path.with_name(f".{path.name}.new")
    for leftover in path.parent.glob(".*.new*"):
        if leftover.name.startswith(draft.name):
            leftover.unlink()
    client = MlflowClient(f"sqlite:///{draft}")
    client.get_experiment("0")
    client._tracking_client.store.engine.dispose()
    draft.replace(path)
