"""A metric that is a function of sums over the samples, as perplexity, F1 and IoU are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import UsageError

_Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class OfSums:
    """A metric's `compute`, whose sums can be added up step by step."""

    finish: Callable[[Mapping[str, Any]], float]
    columns: Sequence[str]

    def __call__(self, records: _Arrays, weights: NDArray[np.float64]) -> float:
        return self.value(self.sums(records, weights))

    def sums(self, records: _Arrays, weights: NDArray[np.float64] | None = None) -> dict[str, Any]:
        if ragged := [name for name in self.columns if records[name].dtype == object]:
            raise UsageError(
                f"The column {ragged[0]} has no sum. Give numbers, or vectors of one size."
            )
        if weights is None:
            return {name: records[name].sum(0, np.float64) for name in self.columns}
        return {name: np.tensordot(weights, records[name], 1) for name in self.columns}

    def prepared(self, records: _Arrays) -> Callable[[NDArray[np.float64]], float]:
        """Return the metric as a function of the weights alone, which is quicker for many."""
        self.sums(records)  # It refuses a ragged column.
        columns = {n: np.moveaxis(records[n].astype(np.float64), 0, -1) for n in self.columns}
        return lambda weights: self.value({n: each @ weights for n, each in columns.items()})

    def value(self, sums: Mapping[str, Any]) -> float:
        """Compute the metric from its sums, as NumPy numbers so that 0/0 gives NaN."""
        with np.errstate(all="ignore"):
            return float(self.finish({name: np.float64(each) for name, each in sums.items()}))

    def each(self, records: _Arrays) -> NDArray[np.float64]:
        """Compute the metric for each sample alone."""
        rows = zip(*(records[name] for name in self.columns), strict=True)
        return np.array([self.value(dict(zip(self.columns, row, strict=True))) for row in rows])

    def largest_step(self, records: _Arrays, unit: float | None = None) -> float:
        """How far the value moves if one of the most extreme samples counts once more.

        It is at least as far as if one sample were off by `unit`, or else by the value itself.
        """
        sums, samples = self.sums(records), len(records[self.columns[0]])
        flat = np.hstack([records[name].reshape(samples, -1) for name in self.columns])
        value = self.value(sums)
        steps = [
            abs(self.value({name: sums[name] + records[name][row] for name in sums}) - value)
            for row in {*flat.argmax(0), *flat.argmin(0)}
        ]
        return max((unit or abs(value)) / samples, *steps)
