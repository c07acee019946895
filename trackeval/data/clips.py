"""Listing audio clips with their texts, from a table or from a folder with a metadata file."""

import os
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from trackeval.data.imagesets import files_in, spelling_on_disk
from trackeval.data.metadata_folders import FILE_NAME, METADATA_FILES, read_metadata
from trackeval.data.samples import ID_HEADERS, Samples, TableReading, from_table, packed
from trackeval.data.shard_files import find_shards, splits_among
from trackeval.data.tables import DataTable, read_table
from trackeval.errors import TrackevalError, UsageError, listing

AUDIO_HEADERS = (
    *("audio", FILE_NAME, "audio_filepath", "audio_path", "audio_file", "path", "file"),
    *("filepath", "wav", "wav_filename"),
)
_EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aif", ".aiff", ".sph")
_OF_A_SEGMENT = ("offset", "start", "start_time", "begin_time")


def list_clips(source: Path, reading: TableReading, folder: str | None) -> Samples:
    """List the clips of a table or a folder. A table's paths start from `folder`, if given."""
    named, unlisted = reading.named, list[str]()
    if isinstance(named.input, list):
        raise UsageError("data.columns.input names one column here, that of the audio.")
    if folder and not Path(folder).is_dir():
        raise TrackevalError(f"{folder}: no such folder. Check data.audio.")
    headers = [named.input] if named.input else AUDIO_HEADERS
    if source.is_dir() and not find_shards(source):
        table, unlisted = _of_folder(source, reading)
        headers = [FILE_NAME]
    else:
        table = read_table(source, [*headers, *([named.label] if named.label else reading.headers)])
        headers = table.images if len(table.images) == 1 and not named.input else headers
    column = table.require("audio", headers, "Name it in data.columns.input.")
    table.require_plain(column, "file")
    is_embedded = column in table.images
    root = Path(folder) if folder and not is_embedded else table.root or table.path.parent
    paths = [spelling_on_disk(root, cell) for cell in table.filled(column)]
    if len(set(paths)) < len(paths):
        _refuse_segments(table)
    elif not (named.id or is_embedded or table.find(ID_HEADERS)):
        table.columns["id"] = table.filled(column)
    inputs = packed(map(os.fsencode, paths), pa.large_binary())
    samples = from_table(replace(table, root=root), reading, inputs, [column])
    if left := sorted(set(unlisted) - set(paths)):
        text = f"Left out {len(left)} clip(s) that {table.path.name} does not list"
        samples.warnings.append(f"{text}: {listing(left, 3)}.")
    return samples


def _of_folder(root: Path, reading: TableReading) -> tuple[DataTable, list[str]]:
    """Return the metadata, and the audio files that are there."""
    files = files_in(root)
    described = [name for name in files if name.rpartition("/")[2] in METADATA_FILES]
    if len(splits := splits_among(described)) > 1:
        raise TrackevalError(f"{root}: holds the splits {listing(splits)}. Name one's folder.")
    table = read_metadata(root, described, reading.named, labelled=False) if described else None
    if table is None:
        raise TrackevalError(
            f"{root}: has no metadata.csv with the columns file_name and text. Add one, or name a "
            "table of audio files and texts."
        )
    return table, [name for name in files if name.lower().endswith(_EXTENSIONS)]


def _refuse_segments(table: DataTable) -> None:
    """Refuse rows that are parts of one recording, since each file is transcribed whole."""
    if start := table.find(_OF_A_SEGMENT):
        raise TrackevalError(
            f"{table.path}: its rows are parts of recordings, by the column {start}, but each file "
            "is transcribed whole. Save each part as a file, or join each file's texts in one row."
        )
