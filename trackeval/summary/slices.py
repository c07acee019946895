"""Naming a column to slice on, and finding its slices."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from trackeval.data.delimited import header_key
from trackeval.errors import UsageError, suggestion
from trackeval.predict.text_files import composed
from trackeval.runs.records import Records
from trackeval.summary.features import as_numbers, by_range

MAX_SLICE_VALUES = 25_000
_MANY = 30


def sliceable(columns: Iterable[str]) -> dict[str, str]:
    """Map the names that users slice by to the columns of the records."""
    columns = list(columns)
    names = {name.removeprefix("data."): name for name in columns if name.startswith("data.")}
    return ({"label": "label_name"} if "label_name" in columns else {}) | {
        name if name != "label" else column: column for name, column in names.items()
    }


def slice_column(name: str, columns: Iterable[str], purpose: str = "slice on") -> str:
    """Find the column of the records that the user's name stands for, or refuse the name."""
    known = sliceable(columns)
    if name in known or name in known.values():
        return known.get(name, name)
    for candidate, column in known.items():
        if header_key(candidate) == header_key(name):
            return column
    raise UsageError(f"The data has no column {name!r} to {purpose}. {suggestion(name, known)}")


def slices_of(records: Records, column: str) -> dict[str, NDArray[np.intp]]:
    """Return the rows of each value. An accent is one letter, however it is encoded."""
    groups, spellings = records.groups(column), defaultdict(list)
    for value in groups:
        spellings[composed(value)].append(value)
    for name, values in spellings.items():
        if len(values) > 1:
            groups[name] = np.sort(np.concatenate([groups.pop(value) for value in values]))
    return groups


def slices_in_ranges(records: Records, column: str) -> dict[str, NDArray[np.intp]]:
    """Return the rows of each value, or of ten ranges if the column holds measurements."""
    numbers = None if column == "label_name" else as_numbers(records.column(column))
    known = np.empty(0) if numbers is None else numbers[np.isfinite(numbers)]
    has_many = len(np.unique(known)) > (_MANY if (known % 1).any() else max(_MANY, len(known) / 3))
    if numbers is None or not has_many:
        return slices_of(records, column)
    ranges = by_range(column, numbers, 10)
    names = [*(ranges.value(n, n) for n in range(len(ranges.labels))), ""]
    return {names[n]: np.flatnonzero(ranges.cells == n) for n in np.unique(ranges.cells)}


def combinations_of(records: Records, columns: Sequence[str]) -> dict[str, NDArray[np.intp]]:
    """Return the rows of each combination of values that occurs, named as `north, cat`."""
    if len(columns) == 1:
        return slices_in_ranges(records, columns[0])
    each = [slices_in_ranges(records, column) for column in columns]
    codes = np.zeros((records.rows, len(columns)), np.intp)
    for place, slices in enumerate(each):
        for number, rows in enumerate(slices.values()):
            codes[rows, place] = number
    found, kinds, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(kinds.reshape(-1), kind="stable"), np.cumsum(counts)[:-1])
    values = [[repr(value) if ", " in value else value for value in slices] for slices in each]
    names = (", ".join(own[n] for own, n in zip(values, row, strict=True)) for row in found)
    return dict(zip(names, members, strict=True))
