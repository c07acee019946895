"""Reading each sample's labels: a list of names or numbers, or a 0 or 1 for each class."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trackeval.config.pipeline import ColumnNames
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError, listing

LIST_HEADERS = ("labels", "label", "tags", "targets", "target", "classes", "categories", "y")
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


def as_label(names: Iterable[str]) -> str:
    """The record's `label_name`."""
    return json.dumps(sorted(set(names)), ensure_ascii=False)


def read_labels(
    table: DataTable, named: ColumnNames, classes: list[str] | None
) -> tuple[list[list[str]], list[str]]:
    """Return each row's labels, and the columns that they came from."""
    flags = [table.find([name]) for name in classes or ()]
    if not named.label and flags and all(flags):
        headers = list(map(str, flags))
        rows = zip(*(_flags(table, header) for header in headers), strict=True)
        return [_flagged(classes or [], row) for row in rows], headers
    absent = [name for name, found in zip(classes or (), flags, strict=True) if not found]
    remedy = "Name it in data.columns.label, or give a 0/1 column for each of data.classes"
    remedy += f"; there is none for {listing(absent)}." if absent else "."
    header = table.require("label", [named.label] if named.label else LIST_HEADERS, remedy)
    return read_lists(table, header, classes), [header]


def read_lists(table: DataTable, header: str, classes: list[str] | None) -> list[list[str]]:
    """Numbers are places in the file's own list of names, or else in `classes`."""
    names, known = table.label_names.get(header) or classes, set(classes or ())
    cells = [
        _split(text, known) if listed is None else listed
        for listed, text in zip(table.listed(header), table.columns[header], strict=True)
    ]
    size = len(names or cells[0])
    if size > 1 and all(is_multi_hot(cell, size) for cell in cells):
        return [of_multi_hot(cell, names) for cell in cells]
    return [
        [label_named(entry, names, known, table.where(row)) for entry in cell]
        for row, cell in enumerate(cells)
    ]


def is_multi_hot(entries: Sequence[Any], size: int) -> bool:
    return len(entries) == size and all(_word(each).lower() in _FLAGS for each in entries)


def of_multi_hot(entries: Sequence[Any], names: list[str] | None) -> list[str]:
    flags = [_FLAGS[_word(each).lower()] for each in entries]
    return _flagged(names or list(map(str, range(len(flags)))), flags)


def label_named(entry: Any, names: list[str] | None, known: set[str], where: str) -> str:
    """Without `known` names, any is taken."""
    name = _word(entry)
    if name not in known and names and name.isdecimal() and int(name) < len(names):
        name = names[int(name)]
    if name not in known and re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", name):
        raise TrackevalError(f"{where}: has the score {name} for a label. Apply a threshold first.")
    if known and name not in known:
        raise TrackevalError(
            f"{where}: has the label {name!r:.60}, which is none of "
            f"{listing(sorted(known))}. Correct it, or data.classes."
        )
    return name


def _word(entry: Any) -> str:
    return re.sub(r"^(\d+)\.0*$", r"\1", str(entry).strip())


def _split(cell: str, known: set[str]) -> list[str]:
    """A name may have a comma or a space in it, so the first way that gives known names holds."""
    for separator in ("\0", r"\|", ";", ",", r"[\s,;|]+"):
        parts = [part.strip() for part in re.split(separator, cell) if part.strip()]
        if all(part in known or re.fullmatch(r"\d+(\.0*)?", part) for part in parts):
            return parts
    return [part.strip() for part in re.split("[,;|]", cell) if part.strip()]


def _flags(table: DataTable, header: str) -> list[bool]:
    cells = [_word(cell).lower() for cell in table.filled(header, remedy="Write 0 or 1.")]
    if (row := next((n for n, cell in enumerate(cells) if cell not in _FLAGS), None)) is not None:
        raise TrackevalError(f"{table.where(row)}: {header} is {cells[row]!r:.60}. Write 0 or 1.")
    return [_FLAGS[cell] for cell in cells]


def _flagged(names: Sequence[str], flags: Sequence[bool]) -> list[str]:
    return [name for name, flag in zip(names, flags, strict=True) if flag]
