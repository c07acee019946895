"""Downloads, kept by their content. Only a finished one gets a name that is ever looked up."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_dir

from trackeval.errors import TrackevalError
from trackeval.utils.files import file_sha256, json_digest, write_text
from trackeval.utils.progress import Progress


def cache_root() -> Path:
    return Path(os.environ.get("TRACKEVAL_CACHE") or user_cache_dir("trackeval", False)).absolute()


def folder_hashes(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}


def cached(
    name: str,
    fingerprint: object | None,
    download: Callable[[Path], object],
    progress: Progress,
    size: int | None = None,
) -> Path:
    """Return a folder that `download` has filled.

    `fingerprint` must change whenever the files do. With None they are fetched every time.
    With a `size`, `download` advances the progress by the bytes that it has fetched.
    """
    root = cache_root()
    index = root / "index" / json_digest(name if fingerprint is None else fingerprint)[3:35]
    index.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(index.with_suffix(".lock")):
        if fingerprint is not None and index.is_file():
            folder = root / "content" / Path(index.read_text()).name
            if _content_name(folder) == folder.name:
                return folder
        for abandoned in root.glob(f".partial-{index.name}-*"):
            shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=f".partial-{index.name}-", dir=root) as scratch:
            (draft := Path(scratch, "files")).mkdir()
            with progress.phase("download", size, "bytes" if size else ""):
                download(draft)
            if not any(path.is_file() for path in draft.rglob("*")):
                raise TrackevalError(f"{name}: has no files. Check the reference.")
            folder = _keep(draft, root / "content")
        write_text(index, folder.name)
    return folder


def _content_name(folder: Path) -> str:
    return json_digest(folder_hashes(folder))[3:35]


def _keep(draft: Path, content: Path) -> Path:
    content.mkdir(exist_ok=True)
    folder = content / _content_name(draft)
    with FileLock(content / ".lock"):
        if _content_name(folder) != folder.name:
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return folder
