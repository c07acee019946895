"""The one reader of tables: CSV, TSV, JSON Lines and Parquet, with every cell as text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, brief, listing
from trackeval.support.files import read_text, split_lines

MAX_FIELD_CHARACTERS = 16 << 20
_HEADER_WITHIN_LINES = 20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: Sequence[int]
    """The line on which each row starts; for Parquet, its number."""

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

    def filled(self, header: str) -> list[str]:
        """Return a column without surrounding spaces, refusing empty cells."""
        values = [value.strip() for value in self.columns[header]]
        if "" in values:
            raise TrackevalError(
                f"{self.where(values.index(''))}: {header} is empty. Fill it in or remove the row."
            )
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


def header_key(header: str) -> str:
    return re.sub(r"[\s_-]+", "", header).casefold()


def read_table(path: Path, expected: Iterable[str]) -> Table:
    """Read a table by its content. A header row is one that has a name from `expected`."""
    if _is_parquet(path):
        table = _read_parquet(path)
    else:
        text = read_text(path)
        if text.lstrip().startswith("{"):
            table = _read_json_lines(path, text)
        elif re.match(r"\s*\[\s*\{", text):
            raise TrackevalError(f"{path}: is a JSON list. Write JSON Lines, one object a line.")
        else:
            table = _read_delimited(path, text, {header_key(name) for name in expected})
    if not table.lines:
        raise TrackevalError(f"{path}: the table has no rows. Check that it is the right file.")
    return table


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str).strip('"')


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise TrackevalError(f"{path}: damaged Parquet ({brief(error)}). Save it again.") from None
    columns = {
        name: [_as_text(value) for value in table[name].to_pylist()] for name in table.column_names
    }
    return Table(path, columns, range(1, table.num_rows + 1))


def _read_json_lines(path: Path, text: str) -> Table:
    rows: dict[int, Mapping[str, Any]] = {}
    for number, line in enumerate(split_lines(text), 1):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
            if not isinstance(rows[number], dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            raise TrackevalError(
                f"{path}, line {number}: not valid JSON Lines ({getattr(error, 'msg', error)}). "
                "Write one whole JSON object on each line."
            ) from None
    names = dict.fromkeys(name for row in rows.values() for name in row)
    columns = {name: [_as_text(row.get(name)) for row in rows.values()] for name in names}
    return Table(path, columns, list(rows))


def _read_delimited(path: Path, text: str, expected: set[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    skip, delimiter = _find_header(text, expected)
    if skip:
        text = re.split(r"\r\n|\r|\n", text, maxsplit=skip)[-1]
    rows = _unquoted_rows(text, skip) if delimiter == "\t" else None
    rows = rows or _quoted_rows(path, text, delimiter, skip)
    if not rows:
        return Table(path, {}, [])
    header = [name.strip() for name in rows[0][1]]
    named = [header_key(name) for name in header if name]
    if repeated := [name for name in header if name and named.count(header_key(name)) > 1]:
        raise TrackevalError(f"{path}: the column {repeated[0]!r} appears twice. Rename one.")
    width = max((index + 1 for index, name in enumerate(header) if name), default=0)
    for line, cells in rows[1:]:
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise TrackevalError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {width}. "
                f"Complete the row, or put quotes around cells that contain {delimiter!r}."
            )
    columns = {name: [row[i] for _, row in rows[1:]] for i, name in enumerate(header) if name}
    return Table(path, columns, [line for line, _ in rows[1:]])


def _find_header(text: str, expected: set[str]) -> tuple[int, str]:
    """Return how many lines stand above the header, and the delimiter."""
    best, found = (-1, False, 0), (0, ",")
    for index, line in enumerate(split_lines(text[: 1 << 16])[:_HEADER_WITHIN_LINES]):
        for delimiter in ",\t;|":
            cells = [header_key(cell.strip(" \"'")) for cell in line.split(delimiter)]
            known = len(expected.intersection(cells))
            score = (known, any(cells[1:]), -index)
            if score > best:
                best, found = score, (index, delimiter)
    return found


def _unquoted_rows(text: str, skip: int) -> Rows | None:
    """Read TSV as most data sets write it, with quotes as plain characters, if that fits."""
    numbered = enumerate(split_lines(text), skip + 1)
    rows = [(number, line.split("\t")) for number, line in numbered if line.strip()]
    if len({len(cells) for _, cells in rows}) != 1:
        return None
    quoted = [cell for _, cells in rows for cell in cells if '"' in cell]
    written_by_a_spreadsheet = all(map(_QUOTED.fullmatch, quoted)) and (
        any('""' in cell or "," in cell for cell in quoted) or '"' in rows[0][1][0]
    )
    return None if written_by_a_spreadsheet else rows


def _quoted_rows(path: Path, text: str, delimiter: str, skip: int) -> Rows:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows: Rows = []
    line = skip + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append((line, cells))
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise TrackevalError(
            f"{path}, line {line}: cannot read the row ({error}). Check its quotes."
        ) from None
    return rows
