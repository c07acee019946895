"""Serving a checkpoint whose format needs the readers here, which no version carries."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from trackeval.loading.formats.detect import as_evaluated, read_checkpoint
from trackeval.predict.building.lightning import as_data
from trackeval.predict.building.model import SavedModel
from trackeval.predict.card import ModelCard
from trackeval.predict.weights.packed import unpacked
from trackeval.predict.weights.single_file import Reading
from trackeval.predict.weights.state_dicts import StateDict, choose_weights
from trackeval.predict.weights.unpickle import StandIn

_PART_BYTES = 2 << 30


def read_merged(path: Path, card: ModelCard) -> SavedModel:
    """Merge the shards of the weights that the card names. Their values stay on disk."""
    return SavedModel(path, *_read_lazily(path, card))


def write_converted(path: Path, card: ModelCard, folder: Path) -> None:
    """Save those weights as plain torch files, in parts of which only one is in memory."""
    weights, state = _read_lazily(path, card)
    folder.mkdir()
    for number, part in enumerate(_in_parts(weights), 1):
        values = {name: unpacked(name, tensor) for name, tensor in part.items()}
        content = {"weights": values, "trainer_state": _without_objects(as_data(state))}
        torch.save(content, folder / f"{number:05d}.pt")


def _read_lazily(path: Path, card: ModelCard) -> tuple[StateDict, dict[str, Any]]:
    checkpoint = read_checkpoint(as_evaluated(path, card), Reading(lazy=True, verify=False))
    _, weights, _ = choose_weights(checkpoint.tree, card.weights or "auto", checkpoint.path)
    assert isinstance(weights, dict)  # Shards never hold a whole module.
    return weights, checkpoint.trainer_state


def _in_parts(weights: StateDict) -> Iterator[StateDict]:
    part: StateDict = {}
    size = 0
    for name, tensor in weights.items():
        if part and size + tensor.nbytes > _PART_BYTES:
            yield part
            part, size = {}, 0
        part[name], size = tensor, size + tensor.nbytes
    yield part


def _without_objects(value: Any) -> Any:
    """Replace objects by None, since their classes were never built and cannot be saved."""
    if isinstance(value, dict):
        return {name: _without_objects(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_objects, value))
    return None if isinstance(value, StandIn | type) else value
