"""Arrays that are costly to make, kept on disk under a hash of all that they are made from.

Entries that are made together are stored together, in a pack: a zip file, which gives each a
checksum, with one safetensors file for each entry. Every entry's name is a hard link to its pack.
So a run that takes them in the same order streams large files, and any other still finds each one.

Whatever goes wrong with it costs only time: an entry that cannot be read is made again, and one
that cannot be written is dropped.
"""

import io
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from zipfile import ZipFile, ZipInfo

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
_PACK_ENTRIES, _PACK_BYTES = 32, 8 << 20
_COUNTING = threading.Lock()


class StoredPack(NamedTuple):
    used: float
    size: int
    entries: list[Path]

    def remove(self) -> None:
        for path in self.entries:
            path.unlink(missing_ok=True)


class DiskCache:
    """The cache's folder, and the room that is left in it."""

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self._limit = folder, limit
        self._opened = time.time()
        self._room, self.is_full = 0.0, False
        self._spare = self._least_free = 0.0

    @classmethod
    def open(cls) -> "DiskCache | None":
        """Open the user's cache for one run, or return None if it is switched off."""
        limit = limit_in_bytes("TRACKEVAL_SAMPLE_CACHE_GB", _LIMIT_GB)
        return cls(samples_folder(), limit) if limit else None

    def get_or_make(self, key: object, make: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays, or make and store them. `key` is JSON that determines them."""
        with Packer(self) as packer:
            return packer.get_or_make(key, make)

    def path(self, name: str) -> Path:
        return self.folder / f"{name[:2]}/{name}.entry"

    def store(self, pack: memoryview, names: Iterable[str]) -> None:
        """Write a pack if there is room, and link each of its entries' names to it."""
        paths = list(map(self.path, names))
        try:
            for path in paths if self.reserve(len(pack)) else ():
                path.parent.mkdir(0o700, parents=True, exist_ok=True)  # Samples may be private.
                path.unlink(missing_ok=True)  # Writing over it would spoil another pack.
                if path is paths[0]:
                    path.write_bytes(pack)
                with suppress(FileExistsError):  # It is the first, or another run has stored it.
                    path.hardlink_to(paths[0])
        except FileNotFoundError:
            pass  # Another run is making room, or `clean` is at work.
        except OSError as error:
            with suppress(OSError):
                paths[0].unlink()
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with _COUNTING:
            was_full, self.is_full = self.is_full, True
        if not was_full:
            log.warning(
                f"{self.folder}: samples cannot be cached here ({error.strerror}), which costs "
                "only time. Set TRACKEVAL_SAMPLE_CACHE to another folder."
            )

    def reserve(self, size: int) -> bool:
        """Take room for so many bytes, and tell whether there was any."""
        with _COUNTING:
            if size > self._room and not self.is_full:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._room = self._make_room(max(size, self._limit / _COUNTS_PER_LIMIT))
                self.is_full = size > self._room
            self._room -= size
            return not self.is_full

    def _make_room(self, wanted: float) -> float:
        """Remove what was used longest ago, but nothing that this run has used.

        Every run reads its samples in the same order, so it would evict just what the next needs.
        """
        free = shutil.disk_usage(self.folder).free
        # Counting is slow, and other runs have added no more than the disk has lost meanwhile.
        if (room := min(self._spare, free - self._least_free)) < wanted:
            packs = stored_packs(self.folder)
            room = min(self._limit - sum(pack.size for pack in packs), free - _LEFT_FREE)
            self._least_free = free - room
            for pack in sorted(packs):
                if room < wanted and pack.used < self._opened:
                    pack.remove()
                    room += pack.size
        self._spare = room - wanted
        return min(room, wanted)


class LentCache(DiskCache):
    """A run's cache in one of its other processes, which asks the run for room."""

    def __init__(self, folder: Path, borrow: Callable[[int], bool]) -> None:
        super().__init__(folder, _LENT * _COUNTS_PER_LIMIT)
        self._borrow = borrow

    def _make_room(self, wanted: float) -> float:
        return wanted if self._borrow(int(wanted)) else 0


class Packer:
    """One thread's use of the cache for a batch, whose entries share packs."""

    def __init__(self, disk: DiskCache) -> None:
        self._disk = disk
        self._open: ZipFile | None = None
        self._made: dict[str, bytes] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
        self._store()

    def get_or_make(self, key: object, make: Callable[[], Arrays]) -> Arrays:
        name = _name(key)
        if content := self._made.get(name) or self._from_open(name) or self._from_own(name):
            return safetensors.numpy.load(content)
        arrays = make()
        if not self._disk.is_full:
            plain = {n: np.asarray(x, order="C") for n, x in arrays.items()}
            self._made[name] = safetensors.numpy.save(plain)
        if len(self._made) == _PACK_ENTRIES or sum(map(len, self._made.values())) > _PACK_BYTES:
            self._store()
        return arrays

    def _from_open(self, name: str) -> bytes | None:
        with suppress(Exception):  # zipfile raises many kinds on a damaged file.
            return self._open.read(name) if self._open else None
        return None

    def _from_own(self, name: str) -> bytes | None:
        """Open the pack that an entry is linked to, and read the entry."""
        self._close()
        with suppress(Exception):
            self._open = ZipFile(path := self._disk.path(name))
            os.utime(path)  # This may fail too: a read-only cache still serves.
        return self._from_open(name)

    def _close(self) -> None:
        if self._open:
            self._open.close()
        self._open = None

    def _store(self) -> None:
        if self._made:
            with ZipFile(content := io.BytesIO(), "w") as pack:
                for name, entry in self._made.items():
                    pack.writestr(ZipInfo(name), entry)
            self._disk.store(content.getbuffer(), self._made)
            self._made = {}


def stored_packs(folder: Path) -> list[StoredPack]:
    packs: dict[int, StoredPack] = {}
    for path in (path for path in folder.glob("??/*") if _ENTRY.fullmatch(path.name)):
        with suppress(OSError):  # Another run has just removed it.
            status = path.stat()
            pack = packs.setdefault(status.st_ino, StoredPack(status.st_mtime, status.st_size, []))
            pack.entries.append(path)
    return list(packs.values())


def _name(key: object) -> str:
    return json_digest(key)[3:35]
