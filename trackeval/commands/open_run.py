"""Opening whatever a `RUN` argument names: a folder, an id or a model version."""

import os
import shutil
from pathlib import Path

from trackeval.engine.panels import store_panels
from trackeval.registry.references import is_reference
from trackeval.runs.listing import open_named
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.utils.cache import scratch
from trackeval.utils.files import home
from trackeval.utils.progress import Progress


def open_any(
    reference: str | os.PathLike[str] | StoredSuite, registry_uri: str | None, progress: Progress
) -> StoredSuite:
    if isinstance(reference, StoredSuite):
        return reference
    if not is_reference(text := os.fspath(reference)):
        return open_named(text)
    from trackeval.registry.lookup import open_version
    from trackeval.registry.stores import MlflowUris

    return open_version(text, MlflowUris(registry_uri), progress)


def open_writable(reference: str, registry_uri: str | None, progress: Progress) -> StoredSuite:
    """Open a run that will be written to. A version's run is copied out of the cache first."""
    stored = open_any(reference, registry_uri, progress)
    if stored.version:
        stored.runs = [_local_copy(run) for run in stored.runs]
        stored.path = stored.first.path
    for run in stored.runs:
        store_panels(run)
    return stored


def _local_copy(run: StoredRun) -> StoredRun:
    if not (folder := home() / "runs" / run.id).exists():
        with scratch("copy", folder.parent) as parent:
            Path(shutil.copytree(run.path, parent / "run")).rename(folder)
    copy = StoredRun(folder)
    copy.version, copy.origin = run.version, run.origin
    return copy
