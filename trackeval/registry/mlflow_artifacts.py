"""Downloading MLflow artifacts from whichever store has them."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from trackeval.registry.errors import registry_errors
from trackeval.runs.manifest import TrainingRun
from trackeval.tracking.destinations import sqlite_path
from trackeval.tracking.mlflow_store import (
    bounded_requests,
    connect,
    is_database,
    patient_transfers,
    run_link,
    unless_absent,
)
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress


def download_reference(
    reference: str, uri: str, progress: Progress
) -> tuple[Path, TrainingRun | None]:
    """Download `runs:/ID/path` or `models:/m-ID`, always afresh, since such files can change."""
    with registry_errors(reference, uri), bounded_requests():
        client, source, run_id = connect(uri), reference, reference.split("/")[1]
        if reference.startswith("models:"):
            logged = client.get_logged_model(run_id)
            source, run_id = logged.artifact_location, logged.source_run_id
        folder = cached(reference, None, lambda to: download(source, uri, to), progress)
        if run := run_id and unless_absent(client.get_run, run_id):
            link = run_link(uri, run.info.experiment_id, run_id)
            return folder, TrainingRun(tracker="mlflow", id=run_id, link=link)
        return folder, None


def locate(source: str, run_id: str | None, stores: Sequence[str]) -> tuple[str, str] | None:
    """Return where a source's files are, and the store that knows its logged model or run."""
    for uri in stores:
        client = connect(uri)
        if source.startswith("models:/m-"):
            if logged := unless_absent(client.get_logged_model, source.split("/")[1]):
                return logged.artifact_location, uri
            continue
        owner = source.split("/")[1] if source.startswith("runs:/") else run_id
        if owner and unless_absent(client.get_run, owner):
            return source, uri
    return None


def is_local(address: str) -> bool:
    return urlsplit(address).scheme in ("", "file")


def why_out_of_reach(source: str, uri: str) -> str | None:
    """Return the reason if the files of `runs:/ID` or `models:/m-ID` are on one client's disk.

    A folder may also be one that all machines share. A server shows that by seeing the files, and
    the owner of a bare database by choosing another folder than MLflow's default, `./mlruns`.
    """
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    if sqlite_path(uri) or not (is_database(uri) or uri.startswith("http")):
        return None
    if source.startswith("models:/m-"):
        logged = unless_absent(connect(uri).get_logged_model, owner := source.split("/")[1])
        folder = logged and logged.artifact_location
        listing = f"logged-models/{owner}/artifacts/directories"
    elif source.startswith("runs:/"):
        run = unless_absent(connect(uri).get_run, owner := source.split("/")[1])
        folder, listing = run and run.info.artifact_uri, f"artifacts/list?run_id={owner}"
    else:
        return None
    if not folder or not is_local(folder):
        return None
    if is_database(uri):
        is_shared = not re.search(r"/mlruns/\d+/", folder)
    else:
        reply = http_request_safe(get_default_host_creds(uri), f"/api/2.0/mlflow/{listing}", "GET")
        is_shared = bool(reply.json().get("files"))
    if is_shared:
        return None
    return f"MLflow keeps the files on a client's own disk, in {folder}, out of production's reach"


def names_in(source: str, uri: str) -> set[str]:
    from mlflow.artifacts import list_artifacts

    found = list_artifacts(source, tracking_uri=uri)
    return {each.path.rpartition("/")[2] for each in found}


def download(source: str, uri: str, folder: Path, registry_uri: str | None = None) -> None:
    """Put the source's files into the folder, whether it is a file or a folder itself."""
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory(dir=folder) as scratch, patient_transfers():
        arrived = Path(
            download_artifacts(
                source, dst_path=scratch, tracking_uri=uri, registry_uri=registry_uri
            )
        )
        for path in list(arrived.iterdir()) if arrived.is_dir() else [arrived]:
            if path.resolve().is_relative_to(Path(scratch).resolve()):
                path.rename(folder / path.name)
            else:  # A local store may answer with its own files.
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
