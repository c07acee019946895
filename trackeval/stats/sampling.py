"""Allowing for samples that come in groups, such as a video's frames.

They tell less than as many independent ones. How much less is their design effect: n such rows
count like n / effect independent ones. Every interval and bound takes that count.
`benchmarks/gate_in_use.py` simulates the result.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.metric import Floats

Rows = NDArray[np.intp]
_VARIANCE_Z = 0.5  # A gate takes the variance between groups at its upper 70% bound.


class Spread(NamedTuple):
    """An estimate's variance if rows are drawn, and if groups are."""

    by_row: float
    by_group: float
    step: float
    """The square of how far one row typically moves the estimate."""


@dataclass(frozen=True)
class Sampling:
    """How rows are grouped. `groups` numbers them from 0 without gaps, or else is None."""

    groups: Rows | None = None
    least_correlation: float = 0
    """A floor for the differences' correlation within groups, measured on other rows."""

    @classmethod
    def of(cls, labels: Rows) -> "Sampling":
        distinct, groups = np.unique(labels, return_inverse=True)
        return cls(groups if len(distinct) < len(labels) else None)

    def subset(self, rows: Rows | None) -> "Sampling":
        return self if rows is None or self.groups is None else self.of(self.groups[rows])

    @cached_property
    def sizes(self) -> Floats:
        assert self.groups is not None
        return np.bincount(self.groups).astype(np.float64)

    @property
    def count(self) -> int | None:
        """The number of groups."""
        return None if self.groups is None else len(self.sizes)

    @cached_property
    def largest_effect(self) -> float:
        """The design effect if the rows of each group are all alike (Kish, 1965)."""
        return 1.0 if self.groups is None else float(self.sizes @ self.sizes / self.sizes.sum())

    def correlation(self, effect: float) -> float:
        """The correlation within groups that gives this design effect."""
        return min(1.0, (effect - 1) / (self.largest_effect - 1))

    def freedom(self, effect: float) -> float:
        """Satterthwaite's degrees of freedom, which a few large groups make small."""
        variances = self.sizes * (1 + self.correlation(effect) * (self.sizes - 1))
        return float(variances.sum() ** 2 / (variances @ variances)) - 1

    def spread(self, values: Floats) -> Spread:
        """Estimate the variance of the values' sum, with Bell and McCaffrey's correction."""
        assert self.groups is not None
        rows, centred = len(values), values - values.mean()
        squares, totals = centred * centred, np.bincount(self.groups, centred)
        if len(totals) < 2 or not squares.any():
            return Spread(0, 0, 0)
        by_group = (totals**2 / (1 - self.sizes / rows)).sum()
        step = squares @ squares / squares.sum()
        return Spread(float(squares.sum() / (1 - 1 / rows)), float(by_group), float(step))

    def resamples(self, kinds: Rows, draws: int) -> Iterator[Floats]:
        """Draw groups, and yield how often each kind of row then occurs.

        Lone rows of one kind are drawn as one, so that a million rows with a few copies are quick.
        """
        assert self.groups is not None
        width, alone = int(kinds.max()) + 1, self.sizes[self.groups] == 1
        lone = np.bincount(kinds[alone], minlength=width)
        _, group = np.unique(self.groups[~alone], return_inverse=True)
        cells, sizes = np.unique(group * width + kinds[~alone], return_counts=True)
        units = np.append(lone, np.ones(group.max() + 1))
        random = np.random.default_rng(0)
        for _ in range(draws):
            drawn = random.multinomial(len(self.sizes), units / units.sum())
            together = np.bincount(cells % width, drawn[width + cells // width] * sizes, width)
            yield (drawn[:width] + together).astype(np.float64)

    def effect(self, spread: Spread) -> float:
        """Estimate the design effect of one run's metric. On little data it nears the largest."""
        if self.count == 1 or not spread.by_row > 0 or math.isnan(spread.by_group):
            return self.largest_effect
        pooled = spread.by_group + self.largest_effect * spread.step
        return max(1.0, pooled / (spread.by_row + spread.step))

    def paired_effect(self, change: Spread, runs: Sequence[Spread]) -> float:
        """Estimate the design effect of a difference between two runs, erring on the high side.

        With few groups, the variance between them may come out too low, so its upper bound is used.
        One imaginary group is added too, in which some rows change together: the more of them, the
        more alike each run's own values are within groups.
        """
        own = max(map(self.effect, runs))
        together = 1 + (self.largest_effect - 1) * math.sqrt(self.correlation(own))
        if self.count == 1 or not change.by_row > 0:
            return together
        measured = change.by_group / change.by_row
        inflated = change.by_group * _inflation(self.freedom(max(own, measured)))
        upper = (inflated + together**2 * change.step) / (change.by_row + together * change.step)
        known = 1 + (self.largest_effect - 1) * self.least_correlation
        return max(known, measured, min(self.largest_effect, upper))

    def part(self, rows: Rows, changes: Floats) -> "Sampling":
        """Return the grouping of a searched slice, with the correlation that all rows show.

        A search favours the slices whose few groups happen to agree, so their own would be too low.
        """
        if self.groups is None or not (spread := self.spread(changes)).by_row > 0:
            return self.subset(rows)
        least = self.correlation(max(1, spread.by_group / spread.by_row))
        return replace(self.subset(rows), least_correlation=least)

    def unseen_rows(self, effect: float) -> float:
        """Return how many rows stand behind the one unseen sample that a bound allows for."""
        return effect


INDEPENDENT = Sampling()


def _inflation(freedom: float) -> float:
    """Return the factor from a variance to its upper bound, by Wilson and Hilferty's formula."""
    variance = 2 / (9 * max(freedom, 1))
    return float(1 / max(1 - variance - _VARIANCE_Z * math.sqrt(variance), 0.05) ** 3)
