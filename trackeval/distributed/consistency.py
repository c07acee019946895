"""Checking that every process has the same model, settings and files."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from trackeval.data.fingerprints import Fingerprint
from trackeval.distributed.group import ProcessGroup
from trackeval.predict.digests import file_sha256

_SAME = "Give every process the same model and settings, and the whole data."
_APART = ' Or let each rank score its own, with overrides={"evaluate.parallel.processes": 1}.'
_SAME_FILES = "Copy the same files to every machine."
_NOUNS = {"the weights": "weights", "the data": "data"}


def assert_same_identity(group: ProcessGroup, identity: Mapping[str, Any], *, live: bool) -> None:
    """Check that all processes have the same model, data and settings, and name what differs."""
    if not group.differing_ranks(lambda: identity):
        return
    for name, digest in identity.items():
        what = _NOUNS.get(name, f"settings ({name})")
        group.assert_same(what, partial(str, digest), _SAME + _APART if live else _SAME)


def assert_same_files(
    group: ProcessGroup, what: str, paths: Callable[[], Iterable[str | Path]]
) -> None:
    """Check that all processes have the same files: by size and time, or else by content."""
    if group.differing_ranks(lambda: str(Fingerprint().add_all(map(_stamp, paths())))):
        group.assert_same(
            what, lambda: str(Fingerprint().add_all(map(_hash, paths()))), _SAME_FILES
        )


def _stamp(path: str | Path) -> tuple[int, int] | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _hash(path: str | Path) -> str | None:
    try:
        return file_sha256(Path(path))
    except OSError:
        return None
