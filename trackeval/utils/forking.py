"""Forking a process that has threads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def hiding_garbage() -> Iterator[None]:
    """Keep processes that are forked in this block from collecting what they inherit.

    A store, a process group or an ONNX session joins its threads when it is destroyed. A fork has
    none of them, so it would hang or crash.
    """
    if gc.get_freeze_count():  # Thawing would undo the caller's own freeze.
        gc.collect()
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
