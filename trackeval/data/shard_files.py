"""Finding the files of a data set that is stored as Parquet, Arrow or WebDataset shards."""

import glob
import re
from pathlib import Path

from trackeval.errors import TrackevalError, listing
from trackeval.predict.card import inside
from trackeval.predict.text_files import read_json
from trackeval.utils.files import natural_key

SHARD_NAME = re.compile(r".+\.(parquet|arrow|tar|tar\.gz|tgz)")
_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")
_SPLIT = re.compile(r"(?<![a-z])(train|training|val|valid|validation|dev|eval|test)(?![a-z])")


def find_shards(source: Path) -> list[Path]:
    """List the source's shards. An ordinary table or another kind of folder has none."""
    if source.is_dir():
        return _in_folder(source)
    if source.exists():
        return [source] if shard_kind(source) else []
    if numbers := _RANGE.search(source.name):
        names = (
            _RANGE.sub(str(number).zfill(len(numbers[1])), source.name, count=1)
            for number in range(int(numbers[1]), int(numbers[2]) + 1)
        )
        shards = [source.with_name(name) for name in names]
        if absent := next((path for path in shards if not path.is_file()), None):
            raise TrackevalError(f"{absent}: no such shard. Check the range in data.source.")
        return shards
    found = source.parent.glob(source.name) if glob.has_magic(source.name) else ()
    shards = sorted(found, key=lambda path: natural_key(path.name))
    if other := next((path for path in shards if not shard_kind(path)), None):
        raise TrackevalError(f"{source}: matches {other.name}, which is not a shard. Narrow it.")
    return shards


def shard_kind(path: Path) -> str | None:
    """`parquet` or `arrow` by the content, or `tar` by the name."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(6)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head == b"ARROW1" or (head.startswith(b"\xff\xff\xff\xff") and path.suffix == ".arrow"):
        return "arrow"
    return "tar" if path.name.endswith((".tar", ".tar.gz", ".tgz")) else None


def splits_among(names: list[str]) -> list[str]:
    return sorted({split for name in names for split in _SPLIT.findall(name.lower())[-1:]})


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "dataset_dict.json").is_file():
        raise _several(folder, read_json(folder / "dataset_dict.json")["splits"], "{}")
    if (state := folder / "state.json").is_file() and "_data_files" in (saved := read_json(state)):
        shards = [inside(folder, each["filename"]) for each in saved["_data_files"]]
        if absent := next((path for path in shards if not path.is_file()), None):
            raise TrackevalError(f"{absent}: is missing, but state.json lists it. Copy it there.")
        return shards
    entries = [path for path in folder.iterdir() if not path.name.startswith((".", "_"))]
    folders = [path for path in entries if path.is_dir()]
    if [path.name for path in folders] == ["data"] and (shards := _in_folder(folders[0])):
        return shards
    shards = [p for p in entries if SHARD_NAME.fullmatch(p.name) and p.stem != "metadata"]
    if folders or not shards:  # An archive beside class folders is where they came from.
        return []
    if len(splits := splits_among([path.name for path in shards])) > 1:
        raise _several(folder, splits, "*{}*")
    return sorted(shards, key=lambda path: natural_key(path.name))


def _several(folder: Path, splits: list[str], pattern: str) -> TrackevalError:
    example = folder / pattern.format("test" if "test" in splits else splits[-1])
    return TrackevalError(f"{folder}: holds the splits {listing(splits)}. Name one: '{example}'.")
