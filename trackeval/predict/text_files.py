"""Reading text as people save it: UTF-8, or UTF-16 with a byte-order mark, gzipped or not."""

import codecs
import gzip
import io
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import TrackevalError

MAX_TEXT_BYTES = 2 << 30
MAX_LINE = 16 << 20
MAX_EXPANSION = 250
LFS_POINTER = b"version https://git-lfs"
_ANY_EXPANSION_BYTES = 32 << 20
_CHECK_EVERY = 1 << 20


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return "".join(_read(path, limit))


def stream_lines(
    path: Path, limit: float = math.inf, *, allow_zeros: bool = False
) -> Iterator[str]:
    """Yield the lines with their ends."""
    for number, line in enumerate(_read(path, limit), 1):
        if len(line) > MAX_LINE:
            raise TrackevalError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE >> 20} Mi characters. "
                "Check that it is the right file, with one record on each line."
            )
        if "\0" in line and not allow_zeros:
            raise _zero_byte(path, number)
        yield line


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Stream the numbered lines that are not blank."""
    numbered = enumerate(stream_lines(path), 1)
    return ((number, line.rstrip("\r\n")) for number, line in numbered if not line.isspace())


def _read(path: Path, limit: float) -> Iterator[str]:
    """Yield the lines; one that is too long comes in pieces."""
    line, size, checked = 1, 0, 0
    try:
        check_size(path, path.stat().st_size, limit)
        with path.open("rb") as file, _decoded(path, file) as text:
            while piece := text.readline(MAX_LINE + 1):
                size += len(piece)
                if size - checked >= _CHECK_EVERY:
                    check_size(path, size, limit)
                    check_expansion(path, file.tell() if file.seekable() else size, size)
                    checked = size
                yield piece
                line += 1
    except FileNotFoundError:
        raise TrackevalError(f"{path}: no such file. Check the path.") from None
    except UnicodeDecodeError as error:
        # Windows-1252, its neighbours and Mac Roman give the same bytes other letters.
        line += error.object.count(b"\n", 0, error.start)
        raise TrackevalError(
            f"{path}, line {line}: the text is not UTF-8 (byte 0x{error.object[error.start]:02X}), "
            "and a file does not say which other encoding it has. Save it as UTF-8: in Excel as "
            '"CSV UTF-8", or with `iconv -f WINDOWS-1252 -t UTF-8` if that is its encoding.'
        ) from None
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise TrackevalError(f"{path}: cannot be read ({error}). Check the file.") from None


def _decoded(path: Path, file: io.BufferedReader) -> io.TextIOWrapper:
    content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    refuse_lfs_pointer(path, head := content.peek(64))
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(content, "utf-16", newline="")
    if b"\0" in head[:1024]:
        raise _zero_byte(path, 1 + head.count(b"\n", 0, head.index(b"\0")))
    return io.TextIOWrapper(content, "utf-8-sig", newline="")


def _zero_byte(path: Path, line: int) -> TrackevalError:
    return TrackevalError(
        f"{path}, line {line}: has a zero byte, so it is not UTF-8 text. If it is a workbook, or "
        "UTF-16 without a byte-order mark, save it as text with UTF-8 encoding."
    )


def refuse_lfs_pointer(path: Path, head: bytes) -> None:
    if head.startswith(LFS_POINTER):
        raise TrackevalError(
            f"{path}: this is a Git LFS pointer, not the file itself. Run `git lfs pull`, "
            "or set `lfs: true` on actions/checkout."
        )


def check_expansion(where: object, packed: int, unpacked: int) -> None:
    if unpacked > max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise TrackevalError(
            f"{where}: unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
            "If it is the right file, store it without compression."
        )


def check_size(where: object, size: int, limit: float = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise TrackevalError(
            f"{where}: larger than the limit of {int(limit) >> 20} MiB for such a file. "
            "Check that it is the right file, or split it."
        )


def composed(text: str) -> str:
    """Normalize text to NFC, so that an accented letter has only one encoding."""
    return unicodedata.normalize("NFC", text)


def join_surrogates(text: str) -> str:
    """Join the surrogate pairs that JSON's escapes leave. A lone half becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def parse_json(text: str) -> Any:
    """Parse JSON with its surrogates joined. Any fault raises `ValueError`."""
    try:
        value = json.loads(text)
        if re.search(r"\\u[dD]", text):
            return json.loads(join_surrogates(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    return value


def read_json_value(path: Path) -> Any:
    try:
        return parse_json(read_text(path))
    except ValueError as error:
        raise TrackevalError(f"{path}: not valid JSON ({error}). Restore the file.") from None


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    if not isinstance(value := read_json_value(path), dict):
        raise TrackevalError(f"{path}: expected a JSON object. Restore the file.")
    return value
