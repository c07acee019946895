"""Downloading MLflow artifacts without touching the process-wide tracking address."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from trackeval.registry.errors import registry_errors
from trackeval.tracking.mlflow_store import bounded_requests, connect
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress


def download_reference(reference: str, uri: str, progress: Progress) -> Path:
    """Fetch `runs:/ID/path` or `models:/m-ID`. A run's files can change, so none is trusted."""
    with registry_errors(reference, uri), bounded_requests():
        client = connect(uri)
        return cached(reference, None, lambda to: download(client, uri, reference, to), progress)


def download(client: Any, uri: str, source: str, folder: Path) -> None:
    """Put the source's files into the folder, whether it is a file or a folder itself."""
    from mlflow.artifacts import download_artifacts

    if source.startswith("models:/m-"):
        source = client.get_logged_model(source.split("/")[1]).artifact_location
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        arrived = Path(download_artifacts(source, dst_path=scratch, tracking_uri=uri))
        for path in list(arrived.iterdir()) if arrived.is_dir() else [arrived]:
            if path.resolve().is_relative_to(Path(scratch).resolve()):
                path.rename(folder / path.name)
            else:  # A local store may answer with its own files.
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
