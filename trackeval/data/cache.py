"""Preprocessed samples, kept in memory from one checkpoint of a sweep to the next."""

import threading
from collections import Counter

from torch import Tensor

from trackeval.data.image_properties import ImageProperties

CachedSample = tuple[Tensor, ImageProperties, Counter[str]]
"""An image's pixels and properties, and the notes that its decoding made."""

_BOOKKEEPING_BYTES = 1000


class SampleCache:
    """Keeps samples by the hash of their bytes and of the preprocessing, up to a size.

    A full cache keeps what it has: every pass reads the samples in the same order, so making room
    would always evict the one that is needed next.
    """

    def __init__(self, limit: float) -> None:
        self._entries: dict[tuple[str, str], CachedSample] = {}
        self._room, self._lock = limit, threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, content: str, preprocessing: str) -> CachedSample | None:
        return self._entries.get((content, preprocessing))

    def put(self, content: str, preprocessing: str, entry: CachedSample) -> None:
        size = entry[0].nbytes + _BOOKKEEPING_BYTES
        with self._lock:
            if size <= self._room and (content, preprocessing) not in self._entries:
                self._entries[content, preprocessing] = entry
                self._room -= size
