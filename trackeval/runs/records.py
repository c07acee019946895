"""`records/*.parquet`: one row for each sample, in immutable parts."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trackeval.errors import TrackevalError, brief
from trackeval.predict.digests import file_sha256
from trackeval.utils.files import replacing

RECORDS = "records"
PART_SECONDS = 5
_PART_ROWS = 50_000
_HASHED_ROWS = 10_000
_MOST_PASSES = 10

RowIndices = Sequence[int] | NDArray[np.intp]


class Records(Mapping[str, NDArray[Any]]):
    """A table of records whose columns become NumPy arrays when first asked for.

    A vector column becomes an array with further axes, and a ragged one an array of arrays.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._arrays: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._arrays:
            self._arrays[name] = _to_numpy(self.column(name))
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        """List the columns that have a value for every sample."""
        return (name for name in self.names if name in self)

    def __contains__(self, name: object) -> bool:
        return name in self.table.column_names and self.table[name].null_count == 0

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def rows(self) -> int:
        return int(self.table.num_rows)

    @property
    def names(self) -> list[str]:
        return list(self.table.column_names)

    def column(self, name: str) -> pa.Array:
        return self.table[name].combine_chunks()

    def groups(self, column: str) -> dict[str, NDArray[np.intp]]:
        """Return the rows that hold each value of a column."""
        encoded = self.column(column).cast(pa.string()).dictionary_encode()
        codes = _to_numpy(encoded.indices)
        rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(encoded.dictionary.to_pylist(), rows, strict=True))

    def taken(self, rows: RowIndices, names: Sequence[str] | None = None) -> pa.Table:
        """Return some rows in the given order, with all columns unless some are named."""
        return self.table.select(names or self.names).take(pa.array(rows, pa.int64()))

    def replaced(self, columns: Mapping[str, Any]) -> pa.Table:
        """Return the table with other values in some of its columns."""
        table = self.table
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, to_column(values))
        return table

    def in_order_of(self, ids: pa.Array) -> pa.Table:
        return self.table.take(pc.sort_indices(pc.index_in(self.column("id"), value_set=ids)))

    def select(self, rows: RowIndices) -> list[dict[str, Any]]:
        return list(self.taken(rows).to_pylist())


def _to_numpy(column: pa.Array) -> NDArray[Any]:
    """Convert a column to NumPy. Numbers use DLPack, since `to_numpy` slowly imports pandas."""
    if not column.null_count and pa.types.is_fixed_size_list(column.type):
        values = _to_numpy(column.flatten())
        return values.reshape(len(column), column.type.list_size, *values.shape[1:])
    if not column.null_count and (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    ):
        return np.from_dlpack(column)
    if not column.null_count and len(column) and pa.types.is_string(column.type):
        encoded = column.dictionary_encode()  # A million labels are then a few texts.
        return np.array(encoded.dictionary.to_pylist(), object).take(_to_numpy(encoded.indices))
    array: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return array


def to_column(values: Any) -> pa.Array:
    """Convert values to a column: of vectors if they have several axes, or ragged for lists."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        inner = to_column(values.reshape(-1, *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(inner, values.shape[1])
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)


class RecordWriter:
    """Buffers rows and writes a part every few seconds, so that a kill loses little."""

    def __init__(
        self, folder: Path, parts: Mapping[str, str], saved: Callable[[Any], object]
    ) -> None:
        """Keep `parts` and remove any others. `saved` is called with each new part's mark."""
        self._folder, self._saved = folder / RECORDS, saved
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.glob("*.parquet"):
            if path.name not in parts:
                path.unlink()
        self._pending: list[tuple[pa.Table, Any]] = []
        self._rows = 0
        self._written = time.monotonic()
        self.parts = dict(parts)
        """The SHA-256 of each part, by file name."""

    def append(self, table: pa.Table, mark: Any = None) -> None:
        self._pending.append((table, mark))
        self._rows += table.num_rows
        if self._rows >= _PART_ROWS or time.monotonic() - self._written >= PART_SECONDS:
            self.flush()

    def replace(self, table: pa.Table, mark: Any) -> None:
        """Write these rows in place of all. The old parts stay until the mark is saved."""
        old = list(self.parts)
        for start in range(0, len(table), _PART_ROWS):
            self._write(table.slice(start, _PART_ROWS))
        self.parts = {name: sha for name, sha in self.parts.items() if name not in old}
        self._saved(mark)
        for name in old:
            (self._folder / name).unlink()

    def flush(self) -> None:
        if pending := self._pending:
            self._write(joined([table for table, _ in pending]))
            self._pending, self._rows = [], 0
            if mark := pending[-1][1]:
                self._saved(mark)
        self._written = time.monotonic()

    def _write(self, table: pa.Table) -> None:
        number = int(Path(max(self.parts)).stem.rpartition("-")[2]) + 1 if self.parts else 0
        path = self._folder / f"part-{number:06d}.parquet"
        with replacing(path) as temporary:
            pq.write_table(table.combine_chunks(), temporary)
        self.parts[path.name] = file_sha256(path)


def joined(tables: list[pa.Table]) -> pa.Table:
    """Concatenate batches, widening types, as when whole numbers are followed by fractions."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise TrackevalError(
            f"A column's type differs between batches ({brief(error, 200)}). Give it one type."
        ) from None


def read_records(folder: Path, parts: Mapping[str, str] | None) -> pa.Table:
    """Read the given parts, checked against their hashes, or else all that are there."""
    names = sorted(parts or (path.name for path in (folder / RECORDS).glob("*.parquet")))
    tables = [intact_part(folder, name, parts[name] if parts else None) for name in names]
    return joined(tables) if tables else pa.table({"id": pa.array([], pa.string())})


def intact_part(folder: Path, name: str, sha256: str | None) -> pa.Table:
    path = folder / RECORDS / Path(name).name
    try:
        content = path.read_bytes()
        if sha256 is not None and hashlib.sha256(content).hexdigest() != sha256:
            raise ValueError("its hash differs from the one on record")
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise TrackevalError(
            f"{path}: missing or damaged ({brief(error)}). "
            "Restore the run folder or evaluate again."
        ) from None


def data_digest(records: Records, context: str | None = None) -> str:
    """Hash the sorted ids, label names and content hashes, and whatever else they depend on."""
    names = [name for name in ("id", "label_name", "hash") if name in records]
    digest = hashlib.sha256(json.dumps([names, context]).encode())
    last = None
    for row in _in_order_of_id(records, names):
        if row[0] == last:
            raise TrackevalError(f"Two samples have the id {last!r}. Give each its own.")
        digest.update("".join([f"{len(cell)}:{cell}" for cell in row]).encode())
        last = row[0]
    return "v1:" + digest.hexdigest()


def _in_order_of_id(records: Records, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield the rows sorted by id. Only the ids are held whole, to keep memory small."""
    order = _to_numpy(pc.sort_indices(records.column("id"))).view(np.int64)
    size = max(_PART_ROWS, -(-len(order) // _MOST_PASSES))
    for start in range(0, len(order), size):
        for batch in records.taken(order[start : start + size], names).to_batches(_HASHED_ROWS):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
