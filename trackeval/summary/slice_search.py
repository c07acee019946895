"""All the slices that a comparison searches, and a quick look at which of them fell.

A slice is a column's value, a range of a number, or a pair of those from two columns. Which slices
there are depends on the data and not on the results, so their count can correct for the search.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trackeval.stats.metric import Floats
from trackeval.stats.sampling import Rows
from trackeval.summary.features import Feature, as_numbers, by_range, by_value

_FEWEST_ROWS = 10
_FINE_CELLS, _WIDTHS = 50, (1, 2, 3, 5, 8, 14, 25)
_COARSE_CELLS, _MOST_PAIRED_VALUES, _MOST_PAIRED_COLUMNS = 4, 30, 40


class Slice(NamedTuple):
    """Some of the samples, and the value or range that they share in each of one or two columns."""

    where: Mapping[str, str]
    rows: Rows

    def __str__(self) -> str:
        return " and ".join(f"{name} = {value}" for name, value in self.where.items())


@dataclass
class _Family:
    """The slices of one feature or a pair. Each is the cells from one `first` to its `last`."""

    features: tuple[Feature, ...]
    first: Rows
    last: Rows

    def cells(self, rows: Rows | slice) -> Rows:
        one, *other = self.features
        if not other:
            return one.cells[rows]
        return one.cells[rows] * (len(other[0].labels) + 1) + other[0].cells[rows]

    def sums(self, rows: Rows | slice, *weights: Floats | None) -> Iterator[Floats]:
        cells, size = self.cells(rows), int(self.last.max(initial=0)) + 1
        for each in weights:
            totals = np.append(0, np.bincount(cells, each, size).cumsum())
            yield totals[self.last + 1] - totals[self.first]

    def slice(self, number: int) -> Slice:
        first, last, cells = int(self.first[number]), int(self.last[number]), self.cells(np.s_[:])
        one, *other = self.features
        where = {one.name: one.value(first, last)} if not other else self._pair(first)
        return Slice(where, np.flatnonzero((cells >= first) & (cells <= last)))

    def _pair(self, cell: int) -> dict[str, str]:
        places = divmod(cell, len(self.features[1].labels) + 1)
        return {each.name: each.value(n, n) for each, n in zip(self.features, places, strict=True)}


class SliceSearch:
    """The slices of some columns that have enough samples, and are not all of them."""

    def __init__(self, columns: Mapping[str, pa.Array], as_values: str | None = None) -> None:
        """The column `as_values` holds classes, so its numbers make no ranges."""
        self._families: list[tuple[_Family, Floats]] = []
        paired = []
        for name, column in columns.items():
            values, numbers = by_value(name, column, _FEWEST_ROWS), None
            self._add((values,), np.arange(len(values.labels)))
            if name != as_values and (numbers := as_numbers(column)) is not None:
                self._add_ranges(by_range(name, numbers, _FINE_CELLS))
                paired.append(by_range(name, numbers, _COARSE_CELLS))
            elif len(values.labels) > 1:
                paired.append(_commonest(values))
        for one, other in combinations(paired[:_MOST_PAIRED_COLUMNS], 2):
            starts = np.arange(len(one.labels))[:, None] * (len(other.labels) + 1)
            self._add((one, other), (starts + np.arange(len(other.labels))).ravel())
        self.count = sum(len(sizes) for _, sizes in self._families)

    def suspects(
        self, gains: Floats, margin: Callable[[list[str]], float], least_z: float, most: int
    ) -> Iterator[Slice]:
        """Yield the slices whose mean gain falls furthest below what their margin allows.

        The distance is in standard errors, as if the rows were independent, and so proves nothing.
        """
        changed = np.flatnonzero(gains)
        found = []
        for family, sizes in self._families:
            total, squares = family.sums(changed, gains[changed], gains[changed] ** 2)
            allowed = margin([feature.name for feature in family.features])
            around_limit = squares + 2 * allowed * total + sizes * allowed**2
            z = -(total + sizes * allowed) / np.sqrt(np.maximum(around_limit, 1e-300))
            clear = np.flatnonzero(z > least_z)
            found += [(z[n], family, int(n)) for n in clear[np.argsort(-z[clear])[:most]]]
        found.sort(key=lambda entry: (-round(entry[0], 9), len(entry[1].features)))
        return (family.slice(number) for _, family, number in found[:most])

    def _add_ranges(self, feature: Feature) -> None:
        size = len(feature.labels)
        spans = [
            (at, at + width - 1)
            for width in _WIDTHS
            for at in {*range(0, size - width, max(1, width // 3)), size - width}
            if at >= 0
        ]
        self._add((feature,), *np.array(spans).T)

    def _add(self, features: tuple[Feature, ...], first: Rows, last: Rows | None = None) -> None:
        family = _Family(features, first, first if last is None else last)
        (sizes,) = family.sums(np.s_[:], None)
        kept = (sizes >= _FEWEST_ROWS) & (sizes < len(features[0].cells))
        if kept.any():
            self._families.append((_Family(features, first[kept], family.last[kept]), sizes[kept]))


def _commonest(feature: Feature) -> Feature:
    labels = feature.labels[:_MOST_PAIRED_VALUES]
    return Feature(feature.name, np.minimum(feature.cells, len(labels)), labels)
