"""Quick checksums, to tell whether two processes or two attempts see the same data."""

import os
import random
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image


class Fingerprint:
    """A running checksum of values, arrays and images."""

    def __init__(self) -> None:
        self._crc = self._bytes = 0

    def add(self, value: Any) -> "Fingerprint":
        if isinstance(value, Mapping):
            self.add_all(value.items())
        elif isinstance(value, list | tuple):
            self.add_all(value)
        else:
            content = _content(value)
            self._crc, self._bytes = zlib.crc32(content, self._crc), self._bytes + len(content)
        return self

    def add_all(self, values: Iterable[Any]) -> "Fingerprint":
        for value in values:
            self.add(value)
        return self

    def __str__(self) -> str:
        return f"{self._crc:08x}-{self._bytes:x}"


def _content(value: Any) -> bytes:
    if isinstance(value, str | int | float | bytes | None):
        return ascii(value).encode() + b","
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.hasobject:
        return ascii(value.shape).encode()
    if isinstance(value, np.ndarray | np.generic | Image.Image):
        return value.tobytes()
    return b"?"  # Another object's text may hold its address.


def file_size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (a million Path objects take seconds)
    except (OSError, ValueError):
        return -1


@contextmanager
def same_randomness() -> Iterator[None]:
    """Let a data set's random transforms act alike everywhere, and leave no trace."""
    python, numpy, state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(state)
