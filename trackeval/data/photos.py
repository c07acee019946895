"""The photos of imported predictions, which only the report looks at."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import files_in
from trackeval.errors import UsageError, listing


class Photos(NamedTuple):
    """A file below `root` for each record, or None where there is none."""

    root: Path
    files: Sequence[str | None]
    exif: bool = True
    """Whether they are to be turned as their EXIF data says."""

    def added_to(self, records: pa.Table) -> pa.Table:
        """Add each photo's path and size to the records. No model read them, so none is hashed."""
        sizes = pa.array([size_of(self.root / f) if f else None for f in self.files], pa.int64())
        records = records.append_column("photo", pa.array(self.files, pa.string()))
        return records.append_column("photo_bytes", sizes)


def size_of(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return None


def photos_by_id(folder: Path, ids: Sequence[str], key: str) -> Photos:
    """Match each id to a photo by its path or its name, with or without the extension."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: no such folder of images. Check {key}.")
    files = [file for file in files_in(folder) if is_image_name(file) and file.isprintable()]
    known: dict[str, str | None] = {}
    for file in files:
        for name in {Path(file).name, Path(file).stem, file.rpartition(".")[0]}:
            known[name] = None if name in known else file
    known |= {file: file for file in files}
    if not any(found := [known.get(name) for name in ids]):
        raise UsageError(
            f"{folder}: has no image that is named like an id ({listing(ids[:3])}). Give each "
            f"image's path from that folder as its id, or correct {key}."
        )
    return Photos(folder, found)
