"""Listing what a torch or safetensors file holds, with lazy tensors."""

import io
import json
import math
import struct
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import safe_open
from torch import Tensor

from ..errors import TrackevalError
from ..text_files import refuse_lfs_pointer
from .lazy_tensor import stored_at
from .spans import Span, damaged
from .unpickle import InertUnpickler, load_inert

ZIP = b"PK\x03\x04"
_SAFETENSORS_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


def list_torch(span: Span, *, verify: bool) -> Any:
    """Read what `torch.save` wrote. What cannot be read in place is read whole."""
    with span.open() as file, warnings.catch_warnings(action="ignore"):
        refuse_lfs_pointer(Path(span.name), head := file.peek(64))
        try:
            if head.startswith(ZIP):
                with zipfile.ZipFile(file) as archive:
                    if verify:
                        check_sums(archive)
                    if _lies_in_place(archive):
                        with suppress(_NotPlainError):
                            return _LazyUnpickler(span, file, archive).load()
            file.seek(0)
            return load_inert(file)
        except TrackevalError:
            raise
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise damaged(span.name, error) from error


def list_safetensors(span: Span) -> dict[str, Tensor]:
    with safe_open(str(span.source), "pt") as checked, span.open() as file:
        size = int.from_bytes(file.read(8), "little")
        header, tensors = json.loads(file.read(size)), {}
        for name in checked.keys():  # noqa: SIM118 (not a mapping)
            shape, (start, stop) = header[name]["shape"], header[name]["data_offsets"]
            if dtype := _SAFETENSORS_TYPES.get(header[name]["dtype"]):
                strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
                values = span.part(8 + size + start, stop - start)
                tensors[name] = stored_at(values, dtype, shape, strides)
            else:
                tensors[name] = checked.get_tensor(name).clone()
    return tensors


def check_sums(archive: zipfile.ZipFile) -> None:
    """Check an archive's checksums, which torch itself never reads."""
    for member in archive.infolist():
        if member.CRC:  # Saving can leave the checksums out.
            with archive.open(member) as content:
                while content.read(1 << 22):
                    pass


def _lies_in_place(archive: zipfile.ZipFile) -> bool:
    order = [each for each in archive.infolist() if each.filename.endswith("/byteorder")]
    return all(each.compress_type == zipfile.ZIP_STORED for each in archive.infolist()) and all(
        each.file_size == len("little") for each in order
    )


class _NotPlainError(Exception):
    """A tensor is more than its stored values: it is quantized, negated or conjugated."""


@dataclass(frozen=True)
class _Storage:
    span: Span
    dtype: torch.dtype


class _LazyUnpickler(InertUnpickler):
    def __init__(self, span: Span, file: IO[bytes], archive: zipfile.ZipFile) -> None:
        self._span, self._file = span, file
        self._members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        with self._member("data.pkl").open() as pickled:
            super().__init__(io.BytesIO(pickled.read()), encoding="utf-8")

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name).dtype  # type: ignore[no-untyped-call]
        if name == "_rebuild_qtensor":
            raise _NotPlainError
        found = super().find_class(module, name)
        if module != "torch._utils" or not name.startswith("_rebuild_tensor"):
            return found
        # A storage that was pickled by itself, inside this pickle, has already been read.
        return lambda *given: (_view if isinstance(given[0], _Storage) else found)(*given)

    def persistent_load(self, saved: Any) -> _Storage:
        _, kind, key, _, _ = saved
        dtype = kind if isinstance(kind, torch.dtype) else torch.uint8
        return _Storage(self._member(f"data/{key}"), dtype)

    def _member(self, name: str) -> Span:
        member = self._members[name]
        self._file.seek(member.header_offset + 26)  # The lengths of its name and extra field.
        start = member.header_offset + 30 + sum(struct.unpack("<HH", self._file.read(4)))
        return self._span.part(start, member.file_size)


def _view(
    storage: _Storage, offset: int, shape: Sequence[int], strides: Sequence[int], *rest: Any
) -> Tensor:
    """Rebuild a tensor lazily from the arguments of torch's `_rebuild_tensor…` functions."""
    if any(isinstance(each, dict) and any(each.values()) for each in rest[2:]):
        raise _NotPlainError
    dtype = next((each for each in rest if isinstance(each, torch.dtype)), storage.dtype)
    return stored_at(storage.span, dtype, shape, strides, offset)
