"""The hashes by which files, documents and samples are identified."""

import hashlib
import json
from pathlib import Path
from typing import Any


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=str)
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()


def content_hash(content: bytes) -> str:
    """Identify one sample's raw bytes."""
    return hashlib.sha256(content).hexdigest()[:32]


def files_digest(hashes: dict[str, str], *, is_folder: bool) -> str:
    """Hash a checkpoint by its files. Their names count in a folder, but not for a lone file."""
    return json_digest(hashes if is_folder else sorted(hashes.values()))
