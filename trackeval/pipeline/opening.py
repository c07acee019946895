"""Opening whatever a `RUN` argument names: a folder, an id or a model version."""

import os
import shutil
import tempfile
from pathlib import Path

from trackeval.registry.references import is_reference
from trackeval.runs.run import Run, open_folder
from trackeval.support.files import home
from trackeval.support.progress import Progress


def open_any(
    reference: str | os.PathLike[str] | Run,
    registry_uri: str | None,
    progress: Progress,
    beside: Run | None = None,
) -> Run:
    """Of a version's results, open the one that is comparable with the run `beside`."""
    if isinstance(reference, Run):
        return reference
    if not is_reference(text := os.fspath(reference)):
        return open_folder(text)
    from trackeval.registry.lookup import open_version
    from trackeval.registry.results import result_key
    from trackeval.registry.stores import Stores

    key = result_key(beside) if beside and beside.finished else None
    return open_version(text, Stores(registry_uri, run=beside), progress, key)


def open_writable(reference: str, registry_uri: str | None, progress: Progress) -> Run:
    """A version's run is copied out of the cache, since delivering it leaves receipts."""
    run = open_any(reference, registry_uri, progress)
    if run.version is None:
        return run
    if not (folder := home() / "runs" / run.id).exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            Path(shutil.copytree(run.path, Path(scratch, "run"))).rename(folder)
    copy = Run(folder)
    copy.version = run.version
    return copy
