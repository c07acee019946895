"""What the inputs that a listing names by their paths have in common, images and audio alike."""

import os
from collections.abc import Iterable
from itertools import groupby

from trackeval.config.pipeline import DataOptions
from trackeval.data.composed import SampleInputs
from trackeval.data.fingerprints import file_size
from trackeval.data.image_files import file_of, read_image
from trackeval.data.sources import ListedSource


class FileInputs(SampleInputs):
    """Inputs that are files, or parts of shards, under a listing's root."""

    def __init__(self, source: ListedSource, options: DataOptions) -> None:
        self._source, self._skips = source, options.on_error == "skip"

    def files(self) -> Iterable[str]:
        return (file for file, _ in groupby(map(file_of, self._paths())))

    def _paths(self) -> Iterable[str]:
        return map(self._path, self._source.listing.column("input"))

    def _path(self, name: str | bytes) -> str:
        return os.path.join(self._source.listing.root, os.fsdecode(name))  # noqa: PTH118


def stored_size(path: str) -> int:
    """Return the size in bytes of a file, or of a part of a shard."""
    return file_size(path) if file_of(path) == path else len(read_image(path))


def recorded_name(name: str | bytes) -> str:
    """Return a file's name as valid text, for its record."""
    return os.fsdecode(name).encode(errors="replace").decode()
