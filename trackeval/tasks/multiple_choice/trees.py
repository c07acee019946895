"""A question's choices as a tree of tokens, in which whatever they start with is read once.

The tree is laid out depth first in one row. Each token has its depth as its position and attends
only to its ancestors, so it gets the logits that it would get in its own text.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...predict.logits import PiecewiseLogits
from ...predict.model import Model
from ...predict.runtime import TOLERANCE
from ...predict.tokenizers import positions

_WIDEST = 4096  # The mask grows with the square.
_WINDOWS = (
    "sliding_window",
    "window_size",
    "attention_chunk_size",
    "original_max_position_embeddings",
)
"""The settings for lengths beyond which a model attends or counts in ways our mask would undo."""


@dataclass
class Tree:
    """One row of the model's input, and the tokens that are predicted from it."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    scored: list[tuple[int, int, int]] = field(default_factory=list)
    """A place in the row, a token that follows it, and the choice which that token belongs to."""


class TreeRows(NamedTuple):
    """Trees that are padded to one length."""

    tokens: NDArray[np.int64]
    depths: NDArray[np.int64]


def trees_of(question: list[int], choices: Sequence[list[int]], widest: int) -> list[Tree]:
    """Lay a question's choices out as trees. One with branches has at most `widest` tokens."""
    trees, path = [Tree()], list[int]()
    for number in sorted(range(len(choices)), key=lambda number: choices[number][:-1]):
        tree, read = trees[-1], question + choices[number][:-1]  # Nothing follows the last token.
        pairs = enumerate(zip(path, read, strict=False))
        shared = next((n for n, (place, own) in pairs if tree.tokens[place] != own), len(path))
        size = len(tree.tokens) + len(read) - shared
        if size > max(widest, len(read)):
            trees.append(tree := Tree())
            shared, size = 0, len(read)
        path = [*path[:shared], *range(len(tree.tokens), size)]
        tree.tokens += read[shared:]
        tree.depths += range(shared, len(read))
        following = zip(path[len(question) - 1 :], choices[number], strict=True)
        tree.scored += [(place, token, number) for place, token in following]
    return trees


def padded(trees: Sequence[Tree]) -> TreeRows:
    """Pad trees to one length, at the end and with the depth 0, so that nothing attends to it."""
    width = max(len(tree.tokens) for tree in trees)
    tokens = [tree.tokens + tree.tokens[-1:] * (width - len(tree.tokens)) for tree in trees]
    depths = [tree.depths + [0] * (width - len(tree.depths)) for tree in trees]
    return TreeRows(np.array(tokens, np.int64), np.array(depths, np.int64))


def has_branches(tree: Tree) -> bool:
    return tree.depths[-1] < len(tree.depths) - 1


def tree_inputs(model: Model, rows: TreeRows) -> dict[str, Tensor]:
    """Return the mask and the positions, by the names that transformers' models take them by."""
    depths = model.runtime.move(torch.from_numpy(rows.depths))
    places = torch.arange(depths.shape[1], device=depths.device)
    is_later = places[:, None] > places
    # A token's descendants end at the first later token that is no deeper than it.
    has_ended = (is_later & (depths[:, :, None] <= depths[:, None, :])).cummax(1).values
    kind = next(each.dtype for each in model.module.parameters() if each.is_floating_point())
    mask = torch.zeros(has_ended.shape, dtype=kind, device=depths.device)
    mask.masked_fill_(has_ended | is_later.T, torch.finfo(kind).min)
    return {"attention_mask": mask[:, None], "position_ids": depths}


def widest_tree(model: Model, logits: PiecewiseLogits) -> int:
    """Return how many tokens a tree with branches may have, which is 0 if the model takes none."""
    config: Any = getattr(model.module, "config", None)
    if not hasattr(config, "get_text_config") or not model.runtime.is_whole:
        return 0
    text = config.get_text_config()
    stated = vars(text) | (getattr(text, "rope_parameters", None) or {})
    windows = [size for name in _WINDOWS if isinstance(size := stated.get(name), int) and size > 0]
    widest = min(_WIDEST, positions(model.module), *windows)
    with suppress(Exception):  # A model that takes no such mask may fail in any way.
        if _follows_tree(model, logits, min(widest, 24)):
            return widest
    return 0


def _follows_tree(model: Model, logits: PiecewiseLogits, size: int) -> bool:
    """Whether the model gives a late branch the logits of its own text.

    Recurrent layers and ALiBi do not, since they see the other branch.
    """
    question, last = [1, 2], [size, 3, 4, 5]
    (tree,) = trees_of(question, [list(range(3, size - 1)), last], size)
    rows, own = padded([tree]), [[*question, *last[:-1]]]

    def ending(tokens: Any, **named: Tensor) -> Tensor:
        found = logits.whole(model.runtime.move(torch.as_tensor(tokens)), **named)
        return found[0, 1 - len(last) :].float()

    expected, named = ending(own), tree_inputs(model, rows)
    error = (ending(rows.tokens, **named) - expected).abs()
    # Half precision's tolerance could hide a mistake, so a real one is measured beside it.
    misplaced = (ending(rows.tokens, attention_mask=named["attention_mask"]) - expected).abs()
    is_close = error.max() <= TOLERANCE[model.runtime.precision] * expected.abs().max()
    return bool(is_close and 4 * error.mean() < misplaced.mean())
