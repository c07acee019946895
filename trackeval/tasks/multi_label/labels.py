"""Reading each sample's labels: a list of names or numbers, or a 0 or 1 for each class."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from trackeval.config.pipeline import ColumnNames
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import composed
from trackeval.tasks.multi_label.cells import FLAGS, cells_of, names_in, split, word

LIST_HEADERS = ("labels", "label", "tags", "targets", "target", "classes", "categories", "y")


def as_label(names: Iterable[str]) -> str:
    """Write a set of labels as a record's `label_name`: a sorted JSON list."""
    return json.dumps(sorted(set(names)), ensure_ascii=False)


def _label_columns(
    table: DataTable, named: ColumnNames, classes: list[str] | None
) -> list[str] | str:
    """Return the 0/1 column of each class, or else the one column that lists the labels."""
    flags = [table.find([name]) for name in classes or ()]
    if not named.label and flags and all(flags):
        return list(map(str, flags))
    absent = [name for name, found in zip(classes or (), flags, strict=True) if not found]
    remedy = "Name it in data.columns.label, or give a 0/1 column for each of data.classes"
    remedy += f"; there is none for {listing(absent)}." if absent else "."
    return table.require("label", [named.label] if named.label else LIST_HEADERS, remedy)


def read_labels(
    table: DataTable, named: ColumnNames, classes: list[str] | None, beside: Sequence[str] = ()
) -> tuple[list[list[str]], list[str]]:
    """Return each row's labels, and the columns that they came from."""
    found = _label_columns(table, named, classes)
    if isinstance(found, str):
        return read_lists(table, found, classes, beside), [found]
    rows = zip(*(_flags(table, header) for header in found), strict=True)
    return [_flagged(classes or [], row) for row in rows], found


def read_lists(
    table: DataTable, header: str, classes: list[str] | None, beside: Sequence[str] = ()
) -> list[list[str]]:
    """Read each row's labels from the one column that lists them.

    Numbers are places in the file's own list of names, or else in `classes`. Without classes, the
    columns `beside` this one help to tell where a name ends.
    """
    names, known = table.label_names.get(header) or classes, set(classes or ())
    seen = known or names_in(table, [header, *beside])
    cells = [
        split(cell, seen) if isinstance(cell, str) else cell
        for cell in cells_of(table, header, known)
    ]
    size = len(names or cells[0])
    if size > 1 and all(is_multi_hot(cell, size) for cell in cells):
        return [of_multi_hot(cell, names) for cell in cells]
    found = (
        [label_named(entry, names, known, table.where(row)) for entry in cell]
        for row, cell in enumerate(cells)
    )
    # An accent's two encodings are one label.
    spelled = {composed(name): name for name in sorted(seen)}
    return [[n if known else spelled.get(composed(n), n) for n in each] for each in found]


def is_multi_hot(entries: Sequence[Any], size: int) -> bool:
    return len(entries) == size and all(word(each).lower() in FLAGS for each in entries)


def of_multi_hot(entries: Sequence[Any], names: list[str] | None) -> list[str]:
    flags = [FLAGS[word(each).lower()] for each in entries]
    return _flagged(names or list(map(str, range(len(flags)))), flags)


def label_named(entry: Any, names: list[str] | None, known: set[str], where: str) -> str:
    """Return the label that a name or a number means. Without `known` names, any is taken."""
    if isinstance(entry, list | dict):
        raise TrackevalError(f"{where}: has {entry!r:.60} for a label. Give a flat list of names.")
    name = word(entry)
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


def _flags(table: DataTable, header: str) -> list[bool]:
    cells = [word(cell).lower() for cell in table.filled(header, remedy="Write 0 or 1.")]
    if (row := next((n for n, cell in enumerate(cells) if cell not in FLAGS), None)) is not None:
        raise TrackevalError(f"{table.where(row)}: {header} is {cells[row]!r:.60}. Write 0 or 1.")
    return [FLAGS[cell] for cell in cells]


def _flagged(names: Sequence[str], flags: Sequence[bool]) -> list[str]:
    return [name for name, flag in zip(names, flags, strict=True) if flag]
