"""From tensor and pipeline shards to one state dict, the same whatever the layout or the era."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from trackeval.errors import TrackevalError, listing
from trackeval.predict.weights.lazy_tensor import Box, lazy_tensor, read, tiled
from trackeval.predict.weights.state_dicts import StateDict
from trackeval.predict.weights.unpickle import plain

QkvOrder = Literal["part, head, channel", "head, channel, part", "head, part, channel"]
"""The axes of one shard's rows, slowest first. The parts are query, key and value."""

_LAYER = re.compile(r"(?<=\.layers\.)\d+(?=\.)")
_SPLIT_AXES = {
    r"\.(query_key_value|dense_h_to_4h)\.(weight|bias)$|\.word_embeddings\.weight$": 0,
    r"\.(self_attention\.dense|dense_4h_to_h)\.weight$": 1,
}
_RENAMED = {
    r"(?<![^.])(module|_orig_mod)\.": "",
    r"^model\.": "",
    r"^(?=cls_token|linear_encoder|position_embeddings|transformer)": "backbone.",
    r"^(mlp|class)_head\.": "head.",
    r"\.position_embeddings$": ".position_embeddings.weight",
    r"\.language_model\.transformer\.": ".language_model.encoder.",
    r"\.attention\.": ".self_attention.",
    r"\.(input|post_attention|final)_norm\.": r".\1_layernorm.",
}


def flatten(tree: Any, prefix: str = "") -> StateDict:
    """Join nested keys with dots, and give every era's parameters the same names."""
    if isinstance(tree, Tensor):
        name = prefix[:-1]
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        return {} if name.endswith("._extra_state") else {name: tree}
    found: StateDict = {}
    for key, value in entries.items() if isinstance(entries := plain(tree), Mapping) else ():
        found |= flatten(value, f"{prefix}{key}.")
    return found


def merge(
    stages: Sequence[Mapping[str, StateDict]], order: QkvOrder, head_size: int, layers: int
) -> StateDict:
    """Merge the shards. `stages` are in pipeline order, each with its tensor shards by file."""
    merged: StateDict = {}
    done = 0
    for stage in stages:
        _require_alike(stage)
        place, first = next(iter(stage.items()))
        for name in first:
            shards = [shard[name] for shard in stage.values()]
            if ".query_key_value." in name:
                shards = [_head_by_head(shard, order, head_size, place) for shard in shards]
            if (whole_name := _renumbered(name, done)) in merged:
                raise TrackevalError(
                    f"{place}: holds {whole_name}, as an earlier stage does. {_MIXED}"
                )
            merged[whole_name] = _joined(name, shards, place)
        done += len({match[0] for name in first if (match := _LAYER.search(name))})
    if done != layers:
        raise TrackevalError(
            f"{place}: the stages up to this last one hold {done} layers, but num_layers is "
            f"{layers}. {_MIXED}"
        )
    return merged


_MIXED = "The shards are not those of one checkpoint; fetch them all again."


def _renumbered(name: str, earlier: int) -> str:
    """Number a layer within the whole model, since every stage counts from 0."""
    return _LAYER.sub(lambda match: str(int(match[0]) + earlier), name)


def _require_alike(stage: Mapping[str, StateDict]) -> None:
    kinds = [{(n, t.shape, t.dtype) for n, t in shard.items()} for shard in stage.values()]
    for place, kind in zip(stage, kinds, strict=True):
        if differing := sorted({name for name, _, _ in kind ^ kinds[0]}):
            raise TrackevalError(
                f"{place}: differs from its stage's first in {listing(differing, 3)}. {_MIXED}"
            )


def _joined(name: str, shards: list[Tensor], place: str) -> Tensor:
    axis = next((axis for names, axis in _SPLIT_AXES.items() if re.search(names, name)), None)
    if axis is None or len(shards) == 1 or axis >= shards[0].ndim:
        return shards[0]  # The others are copies, the biases after a row-wise split included.
    shape, size = list(shards[0].shape), shards[0].shape[axis]
    shape[axis] *= len(shards)
    corners = (
        [rank * size if a == axis else 0 for a in range(len(shape))] for rank in range(len(shards))
    )
    return tiled(shape, list(zip(corners, shards, strict=True)), f"{place}, {name}")


def _head_by_head(shard: Tensor, order: QkvOrder, head_size: int, place: str) -> Tensor:
    if not shard.ndim or len(shard) % (3 * head_size):
        raise TrackevalError(
            f"{place}: its query_key_value is not made of heads of {head_size} channels. {_MIXED}"
        )
    if order == "head, part, channel":
        return shard

    def fetch(box: Box) -> Tensor:
        if order == "part, head, channel":
            return (
                torch.unflatten(read(shard), 0, (3, -1, head_size))
                .transpose(0, 1)
                .flatten(0, 2)[box]
            )
        return (
            torch.unflatten(read(shard), 0, (-1, head_size, 3)).transpose(1, 2).flatten(0, 2)[box]
        )

    return lazy_tensor(shard.shape, shard.dtype, fetch)
