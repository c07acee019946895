"""Reading torch.distributed.checkpoint's folders, without torch's own reader, which is unsafe."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError, listing
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats.markers import DCP_METADATA, is_dcp, tokenizer_files
from trackeval.loading.formats.trainers import describe_file
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.weights.contents import ZIP, list_torch
from trackeval.predict.weights.lazy_tensor import lazy_tensor, read, tiled
from trackeval.predict.weights.single_file import Reading
from trackeval.predict.weights.spans import INCOMPLETE, Span, damaged
from trackeval.predict.weights.unpickle import InertUnpickler

_TRAINING_STATE = re.compile(r"optim(izer)?s?(_\w+)?|opt|(lr_)?schedulers?|dataloader|rng(_\w+)?")
_LIGHTNING = "meta.pt"

_Place = dict[str, Any]
"""A chunk's `relative_path`, `offset` and `length`."""


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    if not is_dcp(folder):
        return None
    if not (metadata := folder / DCP_METADATA).is_file():
        raise TrackevalError(f"{folder}: lacks {DCP_METADATA}, which is written last. {INCOMPLETE}")
    try:
        with metadata.open("rb") as file:
            tree, files = _contents(folder, InertUnpickler(file).load().state, reading)
    except (TrackevalError, OSError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise damaged(metadata, error) from None
    extra = [folder / _LIGHTNING] if (folder / _LIGHTNING).is_file() else []
    for path in extra:
        tree = list_torch(Span.of(path), verify=reading.verify) | tree
    checkpoint = describe_file(folder, tree, "")
    checkpoint.format = "torch.distributed.checkpoint"
    checkpoint.files = [metadata, *files, *extra, *tokenizer_files(folder)]
    checkpoint.settings.append(
        ResolvedSetting("shards", f"{len(files)} file(s), merged", DCP_METADATA)
    )
    return checkpoint


def _contents(
    folder: Path, metadata: dict[str, Any], reading: Reading
) -> tuple[dict[Any, Any], list[Path]]:
    """Rebuild the nested state that was saved, without the optimizer's, and list its files."""
    saved_paths = metadata.get("planner_data") or {}
    paths = {name: saved_paths.get(name, (name,)) for name in metadata["state_dict_metadata"]}
    paths = {name: path for name, path in paths.items() if not _is_training_state(path)}
    places = {
        (index.state["fqn"], _numbers(index.state.get("offset"))): place.state
        for index, place in metadata["storage_data"].items()
        if index.state["fqn"] in paths
    }
    files = _files(folder, list(places.values()))
    spans = {
        key: files[place["relative_path"]].part(place["offset"], place["length"])
        for key, place in places.items()
    }
    tree: dict[Any, Any] = {}
    for name, path in paths.items():
        entry, section = metadata["state_dict_metadata"][name], tree
        for key in path[:-1]:
            section = section.setdefault(key, {})
        if entry.origin.endswith(".TensorStorageMetadata"):
            section[path[-1]] = _tensor(folder, name, entry.state, spans, reading)
        else:
            section[path[-1]] = list_torch(spans[name, ()], verify=reading.verify)
    return tree, [folder / name for name in files]


def _is_training_state(path: tuple[Any, ...]) -> bool:
    """Tell whether an entry lies in the optimizer's or trainer's state, by its parent keys."""
    return any(_TRAINING_STATE.fullmatch(str(key)) for key in path[:-1])


def _numbers(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(size.arguments[0])


def _files(folder: Path, places: list[_Place]) -> dict[str, Span]:
    if used := {name for place in places for name in place.get("transform_descriptors") or ()}:
        raise TrackevalError(
            f"{folder}: was saved with the extension {listing(sorted(used))}, which is not "
            "supported. Save it without `_extensions`."
        )
    names = sorted({place["relative_path"] for place in places})
    if outside := [name for name in names if Path(name).name != name]:
        raise TrackevalError(
            f"{folder / DCP_METADATA}: names a file outside its folder, {outside[0]}. "
            "Restore the file."
        )
    if absent := [name for name in names if not (folder / name).is_file()]:
        raise TrackevalError(
            f"{folder}: lacks the shard {listing(absent)}. Copy it there, from whichever machine "
            "wrote it."
        )
    return {name: Span.of(folder / name) for name in names}


def _tensor(
    folder: Path, name: str, entry: dict[str, Any], spans: dict[Any, Span], reading: Reading
) -> Tensor:
    properties = entry["properties"].state
    dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
    shape, tiles = _numbers(entry["size"]), []
    for chunk in entry["chunks"]:
        corner, sizes = _numbers(chunk.state["offsets"]), _numbers(chunk.state["sizes"])
        if all(sizes):  # A tensor with fewer rows than there were processes leaves some with none.
            tiles.append((corner, _chunk(spans[name, corner], sizes, dtype, reading)))
    if not all(shape):
        return torch.empty(shape, dtype=dtype)
    return tiled(shape, tiles, f"{folder}, {name}")


def _chunk(span: Span, shape: tuple[int, ...], dtype: torch.dtype, reading: Reading) -> Tensor:
    """Return a lazy tensor for one chunk, whose `torch.save` file is opened only if needed."""

    @cache
    def stored() -> Tensor:
        with span.open() as file:
            if file.read(4) != ZIP:
                raise TrackevalError(
                    f"{span.name}: is damaged, or was saved with a `serialization_format` other "
                    "than the default, which is not supported. Fetch or save it again."
                )
        found = list_torch(span, verify=reading.verify)
        if not isinstance(found, Tensor) or (found.shape, found.dtype) != (shape, dtype):
            raise damaged(span.name, f"a chunk is not what {DCP_METADATA} describes")
        return found

    return lazy_tensor(shape, dtype, lambda box: read(stored(), box))
