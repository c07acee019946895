"""Writing files that survive a kill, and naming them."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trackeval.utils.waiting import wait_for

_READER_SECONDS = 2


def home() -> Path:
    """Return `.trackeval/` in the working directory, created and hidden from git."""
    folder = Path.cwd() / ".trackeval"
    folder.mkdir(exist_ok=True)
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write to, and rename it to `path` once it is whole on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        # Windows refuses for as long as another process, such as the uploader, reads the file.
        if not wait_for(lambda: _has_replaced(temporary, path), _READER_SECONDS):
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _has_replaced(temporary: Path, path: Path) -> bool:
    try:
        temporary.replace(path)
    except PermissionError:
        return False
    return True


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def natural_key(text: str) -> list[Any]:
    """Sort numbers by value and ignore case, as timm orders class folders."""
    parts = re.split(r"([0-9]{1,30})", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def short_path(path: str | Path) -> str:
    """Shorten a path within the working directory to a relative one. Others stay as they are."""
    inside = Path(path).is_relative_to(Path.cwd())
    return str(Path(path).relative_to(Path.cwd()) if inside else path)
