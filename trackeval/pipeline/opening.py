"""Opening whatever a `RUN` argument names: a folder, an id or a model version."""

import os
import shutil
import tempfile
from pathlib import Path

from trackeval.registry.references import is_reference
from trackeval.runs.run import Run, find_folder
from trackeval.support.files import home
from trackeval.support.progress import Progress


def open_any(
    reference: str | os.PathLike[str] | Run, registry_uri: str | None, progress: Progress
) -> Run:
    if isinstance(reference, Run):
        return reference
    if not is_reference(text := os.fspath(reference)):
        return Run(find_folder(text))
    from trackeval.registry.lookup import open_version
    from trackeval.registry.stores import Stores

    return open_version(text, Stores(registry_uri), progress)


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
    copy.version, copy.origin = run.version, run.origin
    return copy
