"""Downloads, kept by their content. Only a finished one gets a name that is ever looked up."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock, Timeout
from platformdirs import user_cache_dir

from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress

Purpose = Literal["check", "copy", "evidence", "partial", "register", "removed"]
"""What a scratch folder is for, which begins its name."""

_LIMIT_GB = 50
_IN_USE_SECONDS = 6 * 3600  # A run may read from a download for so long.


def cache_root() -> Path:
    return _folder_in("TRACKEVAL_CACHE", Path(user_cache_dir("trackeval", False)))


def samples_folder() -> Path:
    return _folder_in("TRACKEVAL_SAMPLE_CACHE", cache_root() / "samples")


def _folder_in(variable: str, usual: Path) -> Path:
    """Return the folder that a variable names, with `~` expanded, or else the usual one."""
    return Path(os.path.expanduser(os.environ.get(variable) or usual)).absolute()  # noqa: PTH111


def limit_in_bytes(variable: str, usual_gb: int) -> float:
    with suppress(ValueError):
        if (gigabytes := float(os.environ.get(variable) or usual_gb)) >= 0:
            return gigabytes * 1e9
    raise UsageError(
        f"{variable} is {os.environ[variable]!r}. Write a number of gigabytes, such as {usual_gb} "
        "or 0."
    )


def folder_hashes(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_sha256(path) for path in files}


@contextmanager
def scratch(purpose: Purpose, parent: Path | None = None) -> Iterator[Path]:
    """Give an empty folder for the block, in the cache unless a parent is named.

    If the process is killed, the next such block or `clean` removes the folder.
    """
    (parent := parent or cache_root()).mkdir(parents=True, exist_ok=True)
    for leftover in leftovers(parent):
        remove_scratch(leftover)
    folder = parent / f".{purpose}-{secrets.token_hex(8)}"
    try:
        with FileLock(f"{folder}.lock"):
            folder.mkdir()
            yield folder
    finally:
        remove_scratch(folder)


def leftovers(parent: Path) -> list[Path]:
    """Return the scratch folders that no running process is using."""
    found = []
    for purpose in get_args(Purpose):
        for folder in filter(Path.is_dir, parent.glob(f".{purpose}-*")):
            with suppress(Timeout, OSError), FileLock(f"{folder}.lock", timeout=0):
                found.append(folder)
    return found


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        Path(f"{folder}.lock").unlink()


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
                folder.touch()
                return folder
        with scratch("partial") as partial:
            (draft := partial / "files").mkdir()
            with progress.phase("download", size, "bytes" if size else ""):
                download(draft)
            if not any(path.is_file() for path in draft.rglob("*")):
                raise TrackevalError(f"{name}: has no files. Check the reference.")
            folder = _keep(draft, root / "content")
        write_text(index, folder.name)
    folder.touch()
    _keep_to_limit()
    return folder


def downloads() -> list[Path]:
    """List the cached downloads, the least recently used first."""
    return sorted((cache_root() / "content").glob("[!.]*"), key=lambda each: each.stat().st_mtime)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def discard(folder: Path) -> None:
    """Remove a download. If that is cut short, what is left fails its hash and is not used."""
    with FileLock(folder.parent / ".lock"):
        shutil.rmtree(folder, ignore_errors=True)


def _keep_to_limit() -> None:
    limit = limit_in_bytes("TRACKEVAL_CACHE_GB", _LIMIT_GB)
    with suppress(FileNotFoundError):  # Another process is removing them too.
        sizes = {folder: folder_bytes(folder) for folder in downloads()}
        excess = sum(sizes.values()) - limit
        for folder, size in sizes.items():
            if excess > 0 and folder.stat().st_mtime < time.time() - _IN_USE_SECONDS:
                discard(folder)
                excess -= size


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
