"""Safetensors shards with their index, and no configuration to say what model they are."""

from pathlib import Path

from trackeval.errors import TrackevalError, listing
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats.markers import INDEX, tokenizer_files
from trackeval.predict.text_files import read_json
from trackeval.predict.weights.single_file import Reading, read_file
from trackeval.predict.weights.state_dicts import StateDict


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    if not (indexes := sorted(folder.glob(INDEX))):
        return None
    if len(indexes) > 1:
        raise TrackevalError(
            f"{folder}: holds several sharded checkpoints, {listing(i.name for i in indexes)}. "
            "Give each a folder of its own."
        )
    shards = shard_files(indexes[0])
    tree = read_shards(shards, reading)
    if absent := [name for name in read_json(indexes[0])["weight_map"] if name not in tree]:
        raise TrackevalError(
            f"{indexes[0]}: lists {listing(absent, 3)}, which no shard holds. Fetch them all again."
        )
    files = [*shards, *indexes, *tokenizer_files(folder)]
    return Checkpoint("sharded safetensors", folder, files, tree)


def shard_files(index: Path) -> list[Path]:
    if not isinstance(places := read_json(index).get("weight_map"), dict):
        raise TrackevalError(f"{index}: has no `weight_map`. Restore the file.")
    names = sorted({Path(str(shard)).name for shard in places.values()})
    if absent := [name for name in names if not (index.parent / name).is_file()]:
        raise TrackevalError(f"{index.parent}: lacks the shard {listing(absent)}. Copy it there.")
    return [index.parent / name for name in names]


def read_shards(paths: list[Path], reading: Reading) -> StateDict:
    tree: StateDict = {}
    for path in paths:
        shard = read_file(path, reading)
        if twice := sorted(shard.keys() & tree.keys()):
            raise TrackevalError(
                f"{path}: holds {listing(twice, 3)}, and so does another shard. They are not of "
                "one checkpoint; fetch them all again."
            )
        tree |= shard
    return tree
