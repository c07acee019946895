"""A run's records, read from their parts one column at a time, so that memory stays small."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trackeval.runs.records import RECORDS, Records, RowIndices, intact_part, joined


class StoredRecords(Records):
    """Records that stay on disk until a column is asked for."""

    def __init__(self, folder: Path, parts: Mapping[str, str]) -> None:
        self._arrays = {}
        self._paths = [folder / RECORDS / name for name in sorted(parts)]
        self._sizes: list[int] = []
        self._gaps: dict[str, int] = {}
        for name in sorted(parts):
            table = intact_part(folder, name, parts[name])
            for column in dict.fromkeys([*self._gaps, *table.column_names]):
                own = table[column].null_count if column in table.column_names else len(table)
                self._gaps[column] = self._gaps.get(column, sum(self._sizes)) + own
            self._sizes.append(len(table))

    @cached_property
    def table(self) -> pa.Table:
        return self._read(None)

    @property
    def names(self) -> list[str]:
        return list(self._gaps)

    @property
    def rows(self) -> int:
        return sum(self._sizes)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._gaps.get(name) == 0

    def column(self, name: str) -> pa.Array:
        if name not in self._gaps:
            raise KeyError(name)
        return self._read([name])[name].combine_chunks()

    def taken(self, rows: RowIndices, names: Sequence[str] | None = None) -> pa.Table:
        wanted, start = np.asarray(rows, np.int64), 0
        pieces, places = [], []
        for path, size in zip(self._paths, self._sizes, strict=True):
            if len(inside := np.flatnonzero((wanted >= start) & (wanted < start + size))):
                pieces.append(_part(path, names).take(wanted[inside] - start))
                places.append(inside)
            start += size
        return joined(pieces).take(np.argsort(np.concatenate(places))) if pieces else pa.table({})

    def _read(self, columns: list[str] | None) -> pa.Table:
        return joined([_part(path, columns) for path in self._paths])


def _part(path: Path, columns: Sequence[str] | None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns, use_threads=False)
