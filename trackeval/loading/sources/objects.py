"""Checkpoints in object stores and on the web, through fsspec."""

from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from trackeval.errors import TrackevalError
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import redacted_error, without_credentials

_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "Digest")


class _ByteCounter(fsspec.Callback):  # type: ignore[misc]
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress = progress

    def relative_update(self, inc: int = 1) -> None:
        self._progress.advance(inc)


def download(address: str, progress: Progress) -> Path:
    try:
        store, root = fsspec.core.url_to_fs(address, skip_instance_cache=True)
        info = store.info(root)
        single = info["type"] == "file"
        files = {root: info} if single else store.find(root, detail=True)
        names = {
            path: _file_name(root) if single else path[len(root.rstrip("/")) + 1 :]
            for path in files
            if not path.endswith("/")
        }
        marks = {name: _version_mark(files[path]) for path, name in names.items()}
        fingerprint = [without_credentials(address), marks] if all(marks.values()) else None

        def fetch(folder: Path) -> None:
            for path, name in names.items():
                _fetch_whole(store, path, files[path], folder, name, progress)

        size = sum(files[path].get("size") or 0 for path in names)
        folder = cached(address, fingerprint, fetch, progress, size or None)
    except TrackevalError:
        raise
    except FileNotFoundError:
        raise TrackevalError(f"{address}: no such checkpoint. Check the address.") from None
    except Exception as error:  # Each store's driver raises its own kinds.
        raise TrackevalError(
            f"{address}: cannot be downloaded ({redacted_error(error, address)}). Check the "
            "address, the store's credentials, and that its fsspec driver (s3fs, gcsfs, adlfs) "
            "is installed."
        ) from None
    return folder / names[root] if single else folder


def _file_name(path: str) -> str:
    return PurePosixPath(path.partition("?")[0]).name or "checkpoint"


def _version_mark(info: dict[str, Any]) -> Any:
    return next((info[key] for key in _VERSION_KEYS if info.get(key)), None)


def _fetch_whole(
    store: Any, path: str, info: dict[str, Any], folder: Path, name: str, progress: Progress
) -> None:
    target = folder / name
    if not target.resolve().is_relative_to(folder.resolve()):
        raise TrackevalError(f"{path}: its name leads out of the checkpoint's folder. Rename it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    store.get_file(path, str(target), callback=_ByteCounter(progress))
    store.invalidate_cache()
    resized = info.get("size") not in (None, target.stat().st_size)
    if resized or _version_mark(store.info(path)) != _version_mark(info):
        raise TrackevalError(f"{path}: was cut short or changed during the download. Try again.")
