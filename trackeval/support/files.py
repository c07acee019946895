"""Reading text as people save it, writing files that survive a kill, and hashing."""

import codecs
import gzip
import hashlib
import io
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError

MAX_TEXT_BYTES = 2 << 30
MAX_LINE = 16 << 20
_GZIP = b"\x1f\x8b"
LFS_POINTER = b"version https://git-lfs"


def home() -> Path:
    """Return `.trackeval/` in the working directory, created and hidden from git."""
    folder = Path.cwd() / ".trackeval"
    folder.mkdir(exist_ok=True)
    if not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")
    return folder


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8, or UTF-16 with a byte-order mark, gzipped or not."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            raw = bytearray()
            while len(raw) <= limit and (chunk := stream.read(1 << 20)):
                raw += chunk
    except FileNotFoundError:
        raise TrackevalError(f"{path}: no such file. Check the path.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise TrackevalError(f"{path}: cannot be read ({error}). Check the file.") from None
    if len(raw) > limit:
        raise TrackevalError(f"{path}: larger than the limit of {limit >> 20} MiB for such a file.")
    refuse_lfs_pointer(path, bytes(raw[:64]))
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise TrackevalError(
            f"{path}, line {line}: the text is not UTF-8. Save the file with UTF-8 encoding."
        ) from None
    if "\0" in text[:1024]:
        raise TrackevalError(f"{path}: not UTF-8 text. Save the file with UTF-8 encoding.")
    return text


def split_lines(text: str) -> list[str]:
    """Split at line ends only; `str.splitlines` also cuts at U+2028 and form feeds."""
    return re.split(r"\r\n|\r|\n", text)


def refuse_lfs_pointer(path: Path, head: bytes) -> None:
    if head.startswith(LFS_POINTER):
        raise TrackevalError(
            f"{path}: this is a Git LFS pointer, not the file itself. Run `git lfs pull`, "
            "or set `lfs: true` on actions/checkout."
        )


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream the numbered lines that are not blank, of a file that `read_text` would take."""
    try:
        with path.open("rb") as file:
            stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            refuse_lfs_pointer(path, head := stream.peek(64))
            text = io.TextIOWrapper(stream, _encoding(head))
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE or "\0" in line:
                    raise TrackevalError(
                        f"{path}, line {number}: not UTF-8 text, or over {MAX_LINE >> 20} Mi "
                        "characters. Check that it is the right file."
                    )
                if line.strip():
                    yield number, line.rstrip("\n")
    except UnicodeDecodeError:
        raise TrackevalError(
            f"{path}: the text is not UTF-8. Save it with UTF-8 encoding."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise TrackevalError(f"{path}: cannot be read ({error}). Check the file.") from None


def _encoding(head: bytes | bytearray) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_json_value(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise TrackevalError(f"{path}: not valid JSON ({error}). Restore the file.") from None


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    if not isinstance(value := read_json_value(path), dict):
        raise TrackevalError(f"{path}: expected a JSON object. Restore the file.")
    return value


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write to, and rename it to `path` once it is whole on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()


def natural_key(text: str) -> list[Any]:
    """Sort numbers by value and ignore case, as timm orders class folders."""
    parts = re.split(r"([0-9]{1,30})", text.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def content_hash(content: bytes) -> str:
    """Identify one sample's raw bytes."""
    return hashlib.sha256(content).hexdigest()[:32]


def short_path(path: str | Path) -> str:
    path = Path(path)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
