"""Cutting a sequence of tokens into the windows that a model sees."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Window(NamedTuple):
    """Tokens, and which of them are scored. The first never is, since nothing comes before it."""

    tokens: NDArray[np.int64]
    scored: NDArray[np.bool_]


def extents(tokens: int, length: int, stride: int) -> Iterator[tuple[int, int, int]]:
    """Yield each window's start, the first token that no earlier one covered, and its end."""
    covered = 0
    for start in range(0, tokens, stride):
        yield start, covered, (covered := min(start + length, tokens))
        if covered == tokens:
            return


def cut(whole: Window, start: int, new: int, end: int, *, restart: bool) -> Window:
    """Cut out one window. With `restart`, the BOS token takes the place of its first token."""
    tokens, scored = whole.tokens[start:end].copy(), whole.scored[start:end].copy()
    scored[: max(1, new - start)] = False
    if restart:
        tokens[:1] = whole.tokens[:1]
    return Window(tokens, scored)


def windows_of(whole: Window, length: int, stride: int, *, restart: bool) -> list[Window]:
    """Cut a sequence into windows, and keep those that have something to score."""
    every = extents(len(whole.tokens), length, stride)
    windows = (cut(whole, *extent, restart=restart) for extent in every)
    return [window for window in windows if window.scored.any()]
