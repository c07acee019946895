"""The hashes by which files, documents and samples are identified."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

_SMALLEST_PIECE, _LARGEST_PIECE = 1 << 18, 30 << 20


def file_sha256(path: Path) -> str:
    """Hash a large file in large pieces, since a thread waits for Python's lock after each."""
    piece = min(path.stat().st_size // 256, _LARGEST_PIECE)
    with path.open("rb") as file:
        if piece < _SMALLEST_PIECE:
            return hashlib.file_digest(file, "sha256").hexdigest()
        return pieces_sha256(iter(partial(file.read, piece), b""))


def pieces_sha256(pieces: Iterable[bytes | memoryview]) -> str:
    """Hash each piece while the next one is read."""
    digest = hashlib.sha256()
    with ThreadPoolExecutor(1) as pool:
        hashed = pool.submit(digest.update, b"")
        for piece in pieces:
            hashed.result()
            hashed = pool.submit(digest.update, piece)
        hashed.result()
    return digest.hexdigest()


def json_digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()


def content_hash(content: bytes) -> str:
    """Identify one sample's raw bytes."""
    return hashlib.sha256(content).hexdigest()[:32]


def files_digest(hashes: dict[str, str], *, is_folder: bool) -> str:
    """Hash a checkpoint by its files. Their names count in a folder, but not for a lone file."""
    return json_digest(hashes if is_folder else sorted(hashes.values()))
