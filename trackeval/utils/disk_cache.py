"""Arrays that are costly to make, kept on disk under a hash of all that they are made from.

Whatever goes wrong with it costs only time: an entry that cannot be read is made again, and one
that cannot be written is dropped.
"""

import errno
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from trackeval.predict.cache import Arrays
from trackeval.predict.digests import json_digest
from trackeval.utils.cache import limit_in_bytes, samples_folder
from trackeval.utils.progress import log

_LIMIT_GB = 10
_ENTRY = re.compile(r"\.?[0-9a-f]{32}\.entry")
_LEFT_FREE = 2e9  # Bytes of the disk, so that the run's own files always have room.
_COUNTS_PER_LIMIT = 20  # Other runs write too, so the room is checked this often as it fills.
_LENT = 16 << 20  # Bytes at a time.
_COUNTING = threading.Lock()


class StoredEntry(NamedTuple):
    used: float
    size: int
    path: Path


class DiskCache:
    """The cache's folder. Each entry is one file: a checksum, then the arrays as safetensors."""

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self._limit = folder, limit
        self._opened = time.time()
        self._room, self._is_full = 0.0, False
        self._spare = self._least_free = 0.0

    @classmethod
    def open(cls) -> "DiskCache | None":
        """Open the user's cache for one run, or return None if it is switched off."""
        limit = limit_in_bytes("TRACKEVAL_SAMPLE_CACHE_GB", _LIMIT_GB)
        return cls(samples_folder(), limit) if limit else None

    def get_or_make(self, key: object, make: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays, or make and store them. `key` is JSON that determines them."""
        path = self._path(key)
        if (arrays := _read(path)) is None:
            self._write(path, arrays := make())
        return arrays

    def _path(self, key: object) -> Path:
        name = json_digest(key)[3:35]
        return self.folder / name[:2] / f"{name}.entry"

    def _write(self, path: Path, arrays: Arrays) -> None:
        """Store an entry if there is room. Its checksum shows if it was written only in part."""
        if self._is_full:
            return
        content = safetensors.numpy.save({n: np.asarray(x, order="C") for n, x in arrays.items()})
        try:
            if self.reserve(len(content)):
                if not path.parent.is_dir():
                    path.parent.mkdir(0o700, parents=True, exist_ok=True)  # Samples may be private.
                path.write_bytes(_checksum(path, content) + content)
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            if error.errno != errno.ENOENT:  # That is another run making room, or `clean`.
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with _COUNTING:
            was_full, self._is_full = self._is_full, True
        if not was_full:
            log.warning(
                f"{self.folder}: samples cannot be cached here ({error.strerror}), which costs "
                "only time. Set TRACKEVAL_SAMPLE_CACHE to another folder."
            )

    def reserve(self, size: int) -> bool:
        """Take room for so many bytes, and tell whether there was any."""
        with _COUNTING:
            if size > self._room and not self._is_full:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._room = self._make_room(max(size, self._limit / _COUNTS_PER_LIMIT))
                self._is_full = size > self._room
            self._room -= size
            return not self._is_full

    def _make_room(self, wanted: float) -> float:
        """Remove what was used longest ago, but nothing that this run has used.

        Every run reads its samples in the same order, so it would evict just what the next needs.
        """
        free = shutil.disk_usage(self.folder).free
        # Counting is slow, and other runs have added no more than the disk has lost meanwhile.
        if (room := min(self._spare, free - self._least_free)) < wanted:
            entries = stored_entries(self.folder)
            room = min(self._limit - sum(entry.size for entry in entries), free - _LEFT_FREE)
            self._least_free = free - room
            for entry in sorted(entries):
                if room < wanted and entry.used < self._opened:
                    entry.path.unlink(missing_ok=True)
                    room += entry.size
        self._spare = room - wanted
        return min(room, wanted)


class LentCache(DiskCache):
    """A run's cache in one of its other processes, which asks the run for room."""

    def __init__(self, folder: Path, borrow: Callable[[int], bool]) -> None:
        super().__init__(folder, _LENT * _COUNTS_PER_LIMIT)
        self._borrow = borrow

    def _make_room(self, wanted: float) -> float:
        return wanted if self._borrow(int(wanted)) else 0


def stored_entries(folder: Path) -> list[StoredEntry]:
    """List the cache's entries."""
    entries = []
    for path in (path for path in folder.glob("??/*") if _ENTRY.fullmatch(path.name)):
        with suppress(OSError):  # Another run has just removed it.
            status = path.stat()
            entries.append(StoredEntry(status.st_mtime, status.st_size, path))
    return entries


def _read(path: Path) -> Arrays | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:4], stored[4:]
    if not content or checksum != _checksum(path, content):
        return None
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(path)
    return safetensors.numpy.load(content)


def _checksum(path: Path, content: bytes) -> bytes:
    """Checksum an entry with its name, so that one entry cannot pass for another."""
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(4)
