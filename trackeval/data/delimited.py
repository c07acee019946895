"""Rows of CSV and TSV: finding the header and the delimiter, and telling what quotes mean."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import MAX_LINE
from trackeval.utils.progress import log

HEADER_WITHIN_LINES = 20
_HEADER_WITHIN_CHARACTERS = 1 << 16
_INSIDE = re.compile(r'(?:[^"]++|"")*+("?)')

Lines = Callable[[], Iterator[str]]
"""Yields a file's lines with their ends, from the first, each time it is called."""
NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    """Where a table's header is, and what parts its cells."""

    skip: int
    """How many lines stand above the header."""
    delimiter: str
    names: frozenset[str] = frozenset()
    """The expected names that the header has, as `header_key` gives them."""


def header_key(header: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", header)).casefold()


def find_header(lines: Iterable[str], expected: Iterable[str]) -> Header:
    """Find the header and the delimiter, by the first line with the most `expected` names."""
    keys = frozenset(map(header_key, expected))
    best, found = (-1, False, 0), Header(0, ",")
    for index, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        line = line[:_HEADER_WITHIN_CHARACTERS].rstrip("\r\n")
        # Where a line has tabs, its commas are prose, which may well use the expected words.
        for delimiter in "\t" if "\t" in line.strip() and index else ",\t;|":
            cells = [header_key(cell.strip(" \"'")) for cell in line.split(delimiter)]
            names = keys.intersection(cells)
            if (score := (len(names), any(cells[1:]), -index)) > best:
                best, found = score, Header(index, delimiter, names)
    return found


def read_rows(
    path: Path, lines: Lines, found: Header, given: Sequence[str] | None = None
) -> tuple[list[str], Iterator[NumberedRow]]:
    """Return the header, and each row with its line. `given` stands in for an absent header."""

    def numbered() -> Iterator[tuple[int, str]]:
        return islice(enumerate(lines(), 1), found.skip, None)

    if found.delimiter == "\t" and _quotes_are_text(path, _split_at_tabs(numbered()), given):
        rows = _split_at_tabs(numbered())
    else:
        rows = _split_as_csv(path, (line for _, line in numbered()), found)
    header = [name.strip() for name in given or next(rows, (0, []))[1]]
    counts = Counter(header_key(name) for name in header if name)
    if repeated := next((name for name in header if name and counts[header_key(name)] > 1), None):
        raise TrackevalError(f"{path}: the column {repeated!r} appears twice. Rename one.")
    header = header[: _width(header)]
    return header, _fitting(path, rows, header, found.delimiter)


def _width(header: Sequence[str]) -> int:
    return max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip())


def _fitting(
    path: Path, rows: Iterator[NumberedRow], header: list[str], delimiter: str
) -> Iterator[NumberedRow]:
    width = len(header)
    for line, cells in rows:
        if not _fits(cells, width):
            raise TrackevalError(
                f"{path}, line {line}: {len(cells)} cells, but the table has {width} columns. "
                f"Complete the row, or put quotes around cells that contain {delimiter!r}."
            )
        # Files that were joined with `cat` have their header several times.
        again = width > 1 and cells[width - 1].strip() == header[-1]
        if not (again and [cell.strip(' "\ufeff') for cell in cells[:width]] == header):
            yield line, cells


def _split_at_tabs(lines: Iterable[tuple[int, str]]) -> Iterator[NumberedRow]:
    return ((n, line.rstrip("\r\n").split("\t")) for n, line in lines if not line.isspace())


def _quotes_are_text(path: Path, rows: Iterator[NumberedRow], given: Sequence[str] | None) -> bool:
    """Tell whether a TSV file's quotes are plain characters, as in most data sets.

    In those of spreadsheets and pandas, they enclose cells.
    """
    width = len(given) if given else None
    quoted_start = doubled = quoted_comma = bare_comma = stray = False
    opened = spanning = 0
    for index, (line, cells) in enumerate(rows):
        width = width or _width(cells)
        if not _fits(cells, width):
            return stray  # Either quotes hold tabs and line breaks, or this row is at fault.
        quoted_start |= not index and cells[0].startswith('"')  # A quoted header, or first id.
        for cell in () if stray else cells:
            if '"' not in cell:
                bare_comma |= "," in cell and not opened
                continue
            inside = _INSIDE.fullmatch(cell, 0 if opened else 1)
            if not inside or not (opened or cell[0] == '"'):
                stray = True
                break
            doubled |= '""' in cell
            quoted_comma |= "," in cell
            spanning = spanning or opened
            opened = 0 if inside[1] else opened or line
    if stray or opened:
        return True
    if spanning and not quoted_start:
        log.warning(
            f"{path}, line {spanning}: a quote opens here and closes in a later cell. Each line "
            "was read as a row, with its quotes as text. If they enclose one cell, save the table "
            "as CSV or JSON Lines."
        )
        return True
    # Excel quotes every cell that has a comma, so one bare comma rules it out.
    return not (quoted_start or doubled or (quoted_comma and not bare_comma))


def _split_as_csv(path: Path, lines: Iterable[str], found: Header) -> Iterator[NumberedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=found.delimiter, skipinitialspace=True, strict=True)
    line = found.skip + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = found.skip + reader.line_num + 1
    except csv.Error as error:
        raise TrackevalError(
            f"{path}, line {line}: cannot read the row ({error}). Check its quotes."
        ) from None
