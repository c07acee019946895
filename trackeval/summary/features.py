"""What samples can be told apart by: the data's columns, and cheap properties of the inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trackeval.runs.records import Records
from trackeval.stats.metric import Floats
from trackeval.stats.sampling import Rows

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_FEW_NUMBERS = 12  # So few are codes or grades, and each is a slice of its own.
_SCRIPTS = (
    *("Latin", "Cyrillic", "Greek", "Arabic", "Hebrew", "Devanagari", "Bengali", "Tamil", "Thai"),
    *("Han", "Hiragana", "Katakana", "Hangul"),
)


@dataclass(frozen=True)
class Feature:
    """A way to sort the samples into cells: by a value, or by ranges of a number."""

    name: str
    cells: Rows
    """Each sample's cell. Those without a value are in one more, after the last."""
    labels: Sequence[str]
    """Each cell's value, or the lowest number in it."""
    ends: Sequence[str] | None = None
    """For ranges, the highest number in each cell."""

    def value(self, first: int, last: int) -> str:
        """Name the slice that these cells, and those between them, make."""
        start, end = self.labels[first], (self.ends or self.labels)[last]
        return start if start == end else f"{start} to {end}"


def by_value(name: str, column: pa.Array, fewest: int) -> Feature:
    """Sort samples into a cell for each value that `fewest` or more have, the commonest first."""
    encoded = column.cast(pa.string()).dictionary_encode()
    codes = _array(encoded.indices)
    counts = np.bincount(codes)
    kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= fewest)]
    cells = np.full(len(counts), len(kept))
    cells[kept] = np.arange(len(kept))
    return Feature(name, cells[codes], encoded.dictionary.take(pa.array(kept)).to_pylist())


def by_range(name: str, values: Floats, count: int) -> Feature:
    """Sort samples into up to `count` ranges of about equal size. Equal numbers share one."""
    known = np.sort(values[np.isfinite(values)])
    starts = np.unique(known[np.arange(count) * len(known) // count])
    ends = known[np.append(np.searchsorted(known, starts[1:]), len(known)) - 1]
    cells = np.where(np.isfinite(values), np.searchsorted(starts, values, "right") - 1, len(starts))
    return Feature(name, cells, _written(starts, ends), _written(ends, starts))


def _array(numbers: pa.Array) -> NDArray[Any]:
    """Convert numbers to NumPy through DLPack, since `to_numpy` imports pandas."""
    return np.from_dlpack(numbers)


def _written(values: Floats, others: Floats) -> list[str]:
    """Format the ranges' ends with the fewest digits that tell them all apart."""
    every = np.union1d(values, others)
    if (every == every.round()).all():
        return [f"{value:.0f}" for value in values]
    digits = next((n for n in range(3, 17) if len({f"{x:.{n}g}" for x in every}) == len(every)), 17)
    return [f"{value:.{digits}g}" for value in values]


def as_numbers(column: pa.Array) -> Floats | None:
    """Read a column of many numbers, with NaN for an empty cell. None for any other column."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = _array(column.cast(pa.float64(), safe=False))
        return values if len(np.unique(values[np.isfinite(values)])) > _FEW_NUMBERS else None
    encoded = column.cast(pa.string()).dictionary_encode()
    texts = encoded.dictionary
    is_number = pc.match_substring_regex(texts, _NUMBER)
    others = pc.utf8_lower(texts.filter(pc.invert(is_number)))
    if len(texts) - len(others) <= _FEW_NUMBERS or len(others) > 3:
        return None
    if not set(others.to_pylist()) <= {"", "nan", "na", "n/a", "null", "none"}:
        return None
    numbers = _array(pc.if_else(is_number, texts, "nan").cast(pa.float64()))
    return numbers[_array(encoded.indices)] if np.isfinite(numbers).any() else None


def input_properties(records: Records) -> Iterator[tuple[str, pa.Array]]:
    """Yield what the records tell of their texts and images."""
    if "text" in records:
        text = records.column("text").cast(pa.string())
        yield "text length", pc.utf8_length(text)
        if not pc.all(pc.string_is_ascii(text)).as_py():
            yield "script", _scripts(pc.utf8_slice_codeunits(text, 0, 100))
    if "width" in records and "height" in records:
        yield "image size", pa.array(np.maximum(records["width"], records["height"]))
    yield from ((n, records.column(n)) for n in ("brightness", "sharpness") if n in records)


def _scripts(text: pa.Array) -> pa.Array:
    """The script that most of each text's letters are in."""
    names = ["other", *_SCRIPTS]
    best, most = np.zeros(len(text), np.intp), np.zeros(len(text), np.intp)
    for number, name in enumerate(names[1:], 1):
        if pc.any(pc.match_substring_regex(text, rf"\p{{{name}}}")).as_py():
            letters = pc.replace_substring_regex(text, rf"\P{{{name}}}+", "")
            count = _array(pc.utf8_length(letters))
            best, most = np.where(count > most, number, best), np.maximum(count, most)
    return pa.array(names).take(pa.array(best))
