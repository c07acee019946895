"""The one reader of tables: CSV, TSV, JSON, and Parquet, Arrow or WebDataset shards."""

import json
import math
import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from trackeval.data import webdataset
from trackeval.data.arrow_shards import ArrowShard
from trackeval.data.delimited import find_header, header_key, read_rows
from trackeval.data.image_files import embedded_name
from trackeval.data.shard_files import find_shards, shard_kind
from trackeval.data.written_values import parse_list, parse_nested
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.text_files import MAX_TEXT_BYTES, parse_json, stream_lines

MAX_CELLS = 250_000_000
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_VALUE_START = re.compile(r"[^\s,]")
_Shard = tuple[int, dict[str, list[Any]], list[str], dict[str, list[str]]]
"""Its number of rows, its cells, its columns of images, and its labels' names."""


@dataclass(frozen=True)
class DataTable:
    """A user's table, with every cell as text."""

    path: Path
    columns: dict[str, list[str]]
    lines: Sequence[int]
    """The line on which each row starts; for Parquet, its number."""
    lists: dict[str, list[list[Any]]] = field(default_factory=dict)
    """The columns of JSON Lines or Parquet whose cells are lists, as lists."""
    root: Path | None = None
    """The folder that the paths in its cells start from, if that is not its own."""
    images: list[str] = field(default_factory=list)
    """The columns of embedded images. A cell is a name for `image_files.read_image`."""
    label_names: dict[str, list[str]] = field(default_factory=dict)
    """For each `ClassLabel` column, what its numbers stand for."""
    nested: dict[str, int] | None = None
    """The first row of each column that has a list or a mapping. None for CSV, which has none."""

    def find(self, names: Iterable[str]) -> str | None:
        """Return the header for the first of `names` present, ignoring case and separators."""
        headers = {header_key(header): header for header in self.columns}
        for name in names:
            if found := (name if name in self.columns else headers.get(header_key(name))):
                return found
        return None

    def require(self, role: str, names: Sequence[str], remedy: str) -> str:
        if found := self.find(names):
            return found
        raise TrackevalError(
            f"{self.path}: no {role} column; looked for {listing(names, 8)} among "
            f"{listing(self.columns, 12)}. {remedy}"
        )

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def filled(
        self,
        header: str,
        *,
        may_be_empty: bool = False,
        remedy: str = "Fill it in or remove the row.",
    ) -> list[str]:
        """Return a column without surrounding spaces, refusing empty cells."""
        values = [value.strip() for value in self.columns[header]]
        if "" in values and not may_be_empty:
            raise TrackevalError(f"{self.where(values.index(''))}: {header} is empty. {remedy}")
        return values

    def unique(self, header: str) -> list[str]:
        values = self.filled(header)
        first: dict[str, int] = {}
        for row, value in enumerate(values):
            if first.setdefault(value, row) != row:
                raise TrackevalError(
                    f"{self.where(row)}: {header} {value!r} is also on line "
                    f"{self.lines[first[value]]}. Give each sample its own {header}."
                )
        return values

    def refuse_totals(self, ids: str) -> None:
        """Refuse a last row of totals, which would count as one more sample."""
        if (last := self.columns[ids][-1].strip(" :")).casefold() in _TOTALS:
            raise TrackevalError(f"{self.where(-1)}: is a row of totals ({last}). Remove it.")

    def numbers(self, header: str) -> list[float]:
        """Return a column as numbers, with NaN for a cell that is none or could be two."""
        cells = self.filled(header)
        telling = (cell for cell in cells if not _GROUPED.fullmatch(cell))
        marks = {mark for cell in telling for mark in ".," if mark in cell}
        return [parse_number(cell, "," if marks == {","} else ".") for cell in cells]

    def finite_numbers(self, header: str) -> list[float]:
        values = self.numbers(header)
        if bad := [row for row, value in enumerate(values) if math.isnan(value)][:1]:
            raise TrackevalError(
                f"{self.where(bad[0])}: {header} is {self.columns[header][bad[0]].strip()!r:.60}. "
                "Write a plain number, with a decimal point and no mark between thousands."
            )
        return values

    def listed(self, header: str) -> list[list[Any] | None]:
        """Each cell as a list, if it is one or is written as JSON, Python or NumPy write one."""
        return [*self.lists.get(header, ())] or list(map(parse_list, self.columns[header]))

    def first_nested(self, header: str) -> int | None:
        """Return the first row with a list or a mapping, if the column holds such values."""
        if self.nested is not None:
            return self.nested.get(header)
        cells = self.columns[header]
        if all(_is_written_value(cell) for cell in cells if cell.strip()):
            return next((row for row, cell in enumerate(cells) if cell.strip()), None)
        return None

    def require_plain(self, header: str, role: str) -> None:
        """Refuse a column of lists or mappings, whose JSON would be taken for a text or a name."""
        if (row := self.first_nested(header)) is not None:
            raise TrackevalError(
                f"{self.where(row)}: {header} is a list or a mapping "
                f"({self.columns[header][row]:.60}), and not one {role}. Check `task` and "
                f"data.columns, or write the {role} itself as a string in JSON Lines."
            )

    def columns_setting(self, roles: Mapping[str, str], source: str) -> ResolvedSetting:
        """Say which column had which role, given by header, and which are only to slice on."""
        used = ", ".join(f"{role} {header}" for header, role in roles.items() if header)
        left = [name for name in self.columns if name not in roles]
        return ResolvedSetting("columns", used + not_scored(left), source)

    def others(self, used: Iterable[str | None]) -> dict[str, list[str]]:
        """The remaining columns as a record has them, to slice on."""
        kept = [name for name in self.columns if name not in set(used)]
        return {f"data.{name}": [cell.strip() for cell in self.columns[name]] for name in kept}


def not_scored(names: Sequence[str]) -> str:
    """Word the end of a setting that says what was read."""
    return f"; not scored: {listing(names, 12)}" if names else ""


def _is_written_value(cell: str) -> bool:
    """Tell whether a cell holds a written list or Python mapping. A JSON object may be text."""
    start = cell.lstrip()[:3]
    return start == "[{'" or (start.startswith(("[", "{'")) and parse_nested(cell) is not None)


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Parse a number with a decimal point or comma, or return NaN.

    `1,234` and `1.234` may have thousands separators, so they must have `decimal_mark`.
    """
    if (grouped := _GROUPED.fullmatch(text)) and grouped[1] != decimal_mark:
        return math.nan
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def read_table(path: Path, expected: Iterable[str]) -> DataTable:
    """Read a table by its content. A header row is one that has a name from `expected`."""
    if shards := find_shards(path):
        table = _read_shards(path, shards)
    else:
        lines = list(stream_lines(path, MAX_TEXT_BYTES, allow_zeros=True))
        start = "".join(islice((line for line in lines if not line.isspace()), 2))
        if re.match(r"\s*\[\s*\{", start):
            table = _of_objects(path, _listed_objects(path, "".join(lines)))
        elif re.match(r"\s*\{", start):
            table = _of_objects(path, json_objects(path, lines))
        else:
            table = _read_delimited(path, lines, expected)
    if not table.lines:
        raise TrackevalError(f"{path}: the table has no rows. Check that it is the right file.")
    return table


def json_objects(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of JSON Lines, each with its line."""
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            # Files that were joined with `cat` may each have begun with a byte-order mark.
            if not isinstance(entry := parse_json(line.removeprefix("\ufeff")), dict):
                raise ValueError("not an object")
        except ValueError as error:
            raise TrackevalError(
                f"{path}, line {number}: not valid JSON Lines ({getattr(error, 'msg', error)}). "
                "Write one whole JSON object on each line."
            ) from None
        yield number, entry


def _read_delimited(path: Path, lines: list[str], expected: Iterable[str]) -> DataTable:
    header, rows = read_rows(path, lambda: iter(lines), find_header(lines, expected))
    columns: list[list[str]] = [[] for _ in header]
    starts = array("q")
    for line, cells in rows:
        starts.append(line)
        for column, cell in zip(columns, cells, strict=False):
            column.append(sys.intern(cell))  # Most columns have few distinct values.
    named = {name: column for name, column in zip(header, columns, strict=True) if name}
    return DataTable(path, named, starts)


def _listed_objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the objects of a JSON list, each with the line on which it starts."""
    try:
        entries = parse_json(text)
    except ValueError as error:
        raise TrackevalError(
            f"{path}, line {getattr(error, 'lineno', 1)}: not a valid JSON list "
            f"({getattr(error, 'msg', error)}). Write one list of objects, or one object a line."
        ) from None
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, text.index("[") + 1
    for entry in entries:
        start = next(_VALUE_START.finditer(text, end)).start()
        line, counted = line + text.count("\n", counted, start), start
        if not isinstance(entry, dict):
            raise TrackevalError(f"{path}, line {line}: is no JSON object. Make each row one.")
        end = decoder.raw_decode(text, start)[1]
        yield line, entry


def _of_objects(path: Path, objects: Iterable[tuple[int, dict[str, Any]]]) -> DataTable:
    """Make a table of JSON objects. pyarrow's reader refuses mixed types and guesses dates."""
    entries, starts, names = [], array("q"), dict[str, None]()
    for line, entry in objects:
        entries.append(entry)
        starts.append(line)
        names |= dict.fromkeys(entry)
        _check_cells(path, len(starts) * len(names))
    return from_values(path, {name: [each.get(name) for each in entries] for name in names}, starts)


def _read_shards(source: Path, shards: list[Path]) -> DataTable:
    values: dict[str, list[Any]] = {}
    rows, images, names = 0, set[str](), None
    for shard in shards:
        read = _read_tar if shard_kind(shard) == "tar" else _read_arrow
        count, cells, embedded, own_names = read(shard, rows)
        if names not in (None, own_names):
            raise TrackevalError(f"{shard}: numbers its labels otherwise than {shards[0].name}.")
        for column in embedded:
            cells[column] = [embedded_name(shard.name, column, row) for row in range(count)]
        for column in cells | values:
            values.setdefault(column, [None] * rows).extend(cells.get(column, [None] * count))
        rows, images, names = rows + count, images | set(embedded), own_names
        _check_cells(source, rows * len(values))
    if shard_kind(shards[0]) == "tar" and len(set(values.get("id", ()))) < rows:
        del values["id"]  # Each shard counts its keys from the start.
    table = from_values(source, values, range(1, rows + 1))
    return replace(table, root=shards[0].parent, images=sorted(images), label_names=names or {})


def _read_arrow(path: Path, rows_before: int) -> _Shard:
    shard = ArrowShard(path)
    _check_cells(path, (rows_before + (rows := shard.rows())) * len(shard.schema))
    images = shard.image_columns()
    cells = shard.cells([name for name in shard.schema.names if name not in images])
    labels = {name: shard.feature(name, "ClassLabel") for name in cells}
    names = {name: list(map(str, each["names"])) for name, each in labels.items() if each}
    return rows, cells, images, names


def _read_tar(path: Path, rows_before: int) -> _Shard:
    samples, images = webdataset.read_samples(path)
    names = dict.fromkeys(name for sample in samples for name in sample)
    _check_cells(path, (rows_before + len(samples)) * len(names))
    return len(samples), {n: [each.get(n) for each in samples] for n in names}, [*images], {}


def from_values(path: Path, values: dict[str, list[Any]], lines: Sequence[int]) -> DataTable:
    texts = {name: [_as_text(cell) for cell in cells] for name, cells in values.items()}
    lists = {n: cells for n, cells in values.items() if all(isinstance(c, list) for c in cells)}
    nested: dict[str, int] = {}
    for name, cells in values.items():
        rows = (row for row, cell in enumerate(cells) if isinstance(cell, list | tuple | dict))
        if (first := next(rows, None)) is not None:
            nested[name] = first
    return DataTable(path, texts, lines, lists, nested=nested)


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or value != value:  # pandas writes a missing value as NaN.
        return ""
    return json.dumps(value, ensure_ascii=False, default=str).strip('"')


def _check_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise TrackevalError(
            f"{path}: has more than the limit of {MAX_CELLS:,} cells. "
            "Leave out the columns that the evaluation does not need."
        )
