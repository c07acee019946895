"""Hashing a sample of the user's data set, whatever it is made of."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

_name_of = cache(str)  # NumPy takes longer to name a type than a small sample takes to hash.


def sample_hash(sample: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(sample):
        digest.update(part)
    return digest.hexdigest()[:32]


def _parts(value: Any, depth: int = 8) -> Iterator[Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, torch.Tensor):
        value = value if value.layout == torch.strided else value.detach().cpu().to_dense()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, str | int | float | bytes | None):
        yield ascii(value).encode() + b","
    elif isinstance(value, Image.Image):
        yield from _parts([value.mode, value.size, value.getpalette()])
        yield value.tobytes()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{_name_of(value.dtype)}{value.shape}".encode()
        yield value.tobytes()
    elif depth:
        yield b"("
        for item in _items(value):
            yield from _parts(item, depth - 1)
        yield b")"


def _items(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if not getattr(value, "__dict__", None):
        return [] if " at 0x" in repr(value) else [repr(value)]  # A path, a date, a decimal.
    return _items(vars(value))
