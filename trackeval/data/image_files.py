"""Getting an image's bytes, from a file of its own or from inside a shard.

An embedded image is named `shard.parquet#column/row`. A shard's images are copied once into a
nameless file in the cache, so that they can be read in any order and take no memory.
"""

import os
import re
import tempfile
import threading
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import IO

from trackeval.data import webdataset
from trackeval.data.arrow_shards import ArrowShard
from trackeval.data.images import as_datasets_decodes
from trackeval.data.shard_files import shard_kind
from trackeval.predict.digests import content_hash
from trackeval.predict.text_files import check_expansion
from trackeval.utils.cache import cache_root

_EMBEDDED = re.compile(r"(.+)#([^#]+)/(\d+)")
_USING_COPY = threading.Lock()


def embedded_name(shard: str, column: str, row: int) -> str:
    return f"{shard}#{column}/{row}"


def read_image(path: str) -> bytes:
    if (shard := file_of(path)) != path:
        return _read_embedded(shard, path[len(shard) + 1 :])
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the time)
        return file.readall()


def read_upright(path: str) -> bytes:
    return as_datasets_decodes(read_image(path))


def image_hash(path: str, load: Callable[[str], bytes] = read_image) -> str:
    try:
        return content_hash(load(path))
    except (OSError, ValueError):
        return ""


def as_evaluated(path: Path, recorded_hash: str | None) -> bytes | None:
    """Return the image, if the very one that a run recorded is still there."""
    if not (path.is_file() or Path(file_of(str(path))).is_file()):
        return None
    content = read_image(str(path))
    if content_hash(content) != recorded_hash:
        content = as_datasets_decodes(content)
    return content if content_hash(content) == recorded_hash else None


def file_of(path: str) -> str:
    """The file that holds an image."""
    embedded = "#" in path and _EMBEDDED.fullmatch(path)
    return embedded[1] if embedded and os.path.isfile(embedded[1]) else path  # noqa: PTH113


def _read_embedded(shard: str, cell: str) -> bytes:
    column, _, row = cell.rpartition("/")
    status = os.stat(shard)  # noqa: PTH116
    with _USING_COPY:
        places = _index(shard, column, status.st_size, status.st_mtime_ns, os.getpid())
        start, length = places[2 * int(row) : 2 * int(row) + 2] or (0, 0)
        copy = _copy(os.getpid())
        copy.seek(start)
        return copy.read(length)


@cache
def _index(shard: str, column: str, size: int, *_: int) -> "array[int]":
    """Return the start and the length of each row's image in the copy."""
    copy, places = _copy(os.getpid()), array("q")
    first = copy.seek(0, os.SEEK_END)
    for row, content in _images(Path(shard), column):
        places.extend([0, 0] * (row - len(places) // 2))
        places.extend((copy.tell(), len(content)))
        copy.write(content)
        check_expansion(shard, size, copy.tell() - first)
    copy.flush()
    return places


@cache
def _copy(process: int) -> IO[bytes]:
    cache_root().mkdir(parents=True, exist_ok=True)  # /tmp is often memory.
    return tempfile.TemporaryFile(dir=cache_root())


def _images(shard: Path, column: str) -> Iterator[tuple[int, bytes]]:
    if shard_kind(shard) == "tar":
        for row, _, field, member, archive in webdataset.members(shard):
            if webdataset.column_of(field) == column:
                yield row, webdataset.content_of(member, archive)
        return
    file = ArrowShard(shard)
    feature = file.feature(column, "Image")
    for row, cell in enumerate(file.images(column)):
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if content is None and cell and (beside := shard.parent / str(cell.get("path"))).is_file():
            content = beside.read_bytes()
        if content and feature:
            content = as_datasets_decodes(content, feature.get("mode"))
        yield row, content or b""
