"""What a predictor needs of a cache of prepared inputs. A served model has none."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
_NOTE = "note: "


class ArrayCache(Protocol):
    """Keeps arrays that are costly to make."""

    def get_or_make(self, key: object, make: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays, or make and store them. `key` is JSON that determines them."""


def with_notes(arrays: Arrays, notes: Counter[str]) -> Arrays:
    """Add the counts of a sample's warnings, which a later run must give too."""
    return arrays | {_NOTE + text: np.array([count]) for text, count in notes.items()}


def without_notes(arrays: Arrays, notes: Counter[str]) -> Arrays:
    """Take the counts that `with_notes` added out of the arrays, and add them to `notes`."""
    counted = sorted(name for name in arrays if name.startswith(_NOTE))
    notes.update({name.removeprefix(_NOTE): int(arrays[name][0]) for name in counted})
    return {name: arrays[name] for name in sorted(arrays) if name not in counted}
