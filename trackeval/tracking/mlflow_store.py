"""Connecting to an MLflow store, for tracking and for the registry alike."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.tracking.destinations import sqlite_path
from trackeval.utils.environment import environment
from trackeval.utils.secrets import without_credentials

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_REQUEST_SECONDS, _TRANSFER_SECONDS = "20", "3600"
# MLflow's own defaults block for four minutes on a closed port, and print links to stdout.
ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    _TIMEOUT: _REQUEST_SECONDS,
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def bounded_requests() -> AbstractContextManager[None]:
    """Apply our timeouts to MLflow within the block, with two retries for each request."""
    defaults = ENVIRONMENT | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
    return environment(**{k: value for k, value in defaults.items() if k not in os.environ})


def patient_transfers() -> AbstractContextManager[None]:
    """Allow long transfers in the block: a proxying server answers only when it has all."""
    is_ours = os.environ.get(_TIMEOUT, _REQUEST_SECONDS) == _REQUEST_SECONDS
    return environment(**{_TIMEOUT: _TRANSFER_SECONDS}) if is_ours else nullcontext()


@contextmanager
def process_wide(uri: str) -> Iterator[None]:
    """Set MLflow's global tracking address in the block, since some lookups use no other."""
    import mlflow

    former = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    variable = os.environ.get("MLFLOW_TRACKING_URI")
    with environment(MLFLOW_TRACKING_URI=uri):
        mlflow.set_tracking_uri(uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(None if former == variable else former)


def is_database(uri: str) -> bool:
    """Whether the client opens the store itself, with no server before it."""
    return uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def is_databricks(uri: str) -> bool:
    """Tell whether this is a Databricks workspace's tracking store or legacy registry."""
    return uri.partition(":")[0] == "databricks"


def is_unity_catalog(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks-uc"


def run_link(uri: str, experiment: str, run_id: str) -> str:
    """Link to a run's page. Without a server, the link is relative to MLflow's interface."""
    server = f"{without_credentials(uri)}/" if uri.startswith("http") else ""
    return f"{server}#/experiments/{experiment}/runs/{run_id}"


def unless_absent(get: Callable[..., Any], *identifier: str | None) -> Any:
    """Call `get`, and return None if the store says that the thing does not exist."""
    from mlflow.exceptions import MlflowException

    try:
        return get(*identifier)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        return None


def check_writable(uri: str) -> None:
    """Refuse an SQLite store that cannot be written, or a file that is no such store."""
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


def connect(uri: str, registry_uri: str | None = None) -> Any:
    from mlflow import MlflowClient

    for database in filter(is_database, {uri, registry_uri or uri}):
        from trackeval.tracking.mlflow_database import prepare_database

        prepare_database(database)
    return MlflowClient(uri, registry_uri or uri)


def experiment_name(uri: str, name: str) -> str:
    """Return the experiment's name in the store. On Databricks it must be a path."""
    return f"/Shared/{name}" if is_databricks(uri) and not name.startswith("/") else name


def experiment_id(client: Any, uri: str, name: str) -> str:
    """Find or create an experiment. An SQLite store keeps its artifacts beside the database."""
    from mlflow.exceptions import MlflowException

    name = experiment_name(uri, name)
    if (experiment := client.get_experiment_by_name(name)) is None:
        path = sqlite_path(uri)
        try:
            location = (path.parent / "mlartifacts").as_uri() if path else None
            return str(client.create_experiment(name, artifact_location=location))
        except MlflowException:
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise  # Otherwise another run created it first, or only the reply was lost.
    return str(experiment.experiment_id)
