"""Taking a cell apart into its labels, whether it is a list or names with marks between."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from trackeval.data.tables import DataTable
from trackeval.data.written_values import parse_nested
from trackeval.errors import TrackevalError

FLAGS = {"1": True, "true": True, "0": False, "false": False}
_MARKS = (r"\|", ";", ",")
_MARKS_IN_NAMES = (r"\s+", "/", r"\+", ":+")
"""Marks that may be part of a name, and so separate names only where the cells show it."""
_NUMBER = re.compile(r"\d+(\.0*)?")
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*)\)|\{([^{}]*)\}")

Cell = list[Any] | str


def word(entry: Any) -> str:
    return re.sub(r"^(\d+)\.0*$", r"\1", str(entry).strip())


def cells_of(table: DataTable, header: str, known: set[str]) -> list[Cell]:
    """Return each cell as a list or, if it still has to be split, as a text."""
    cells: list[Cell] = []
    written = filter(None, map(str.strip, table.columns[header]))
    are_bracketed = all(map(_BRACKETED.fullmatch, written))
    for row, listed in enumerate(table.listed(header)):
        text = table.columns[header][row].strip()
        if text in known:
            cells.append([text])
        elif (nested := parse_nested(text) if "{" in text else None) and (
            isinstance(nested, dict) or any(isinstance(each, dict) for each in nested)
        ):
            cells.append(_flagged_keys(nested, table.where(row)))
        elif listed is not None:
            cells.append(listed)
        else:  # Spark and PostgreSQL write a list's names without quotes.
            cells.append(text[1:-1] if are_bracketed else text)
    return cells


def _flagged_keys(nested: list[Any] | dict[Any, Any], where: str) -> list[Any]:
    if isinstance(nested, list) or not all(word(v).lower() in FLAGS for v in nested.values()):
        raise TrackevalError(
            f"{where}: has {nested!r:.60} for its labels. Give a list of names, or a 0 or 1 for "
            "each; scores need a threshold first."
        )
    return [name for name, flag in nested.items() if FLAGS[word(flag).lower()]]


def split(cell: str, known: set[str]) -> list[str]:
    """Split a cell by the first mark that gives known names, since a name may have marks in it."""
    for mark in ("\0", *_MARKS, "[,;|]", r"[\s,;|]+", *_MARKS_IN_NAMES):
        parts = _parts([cell], mark)
        if all(part in known or _NUMBER.fullmatch(part) for part in parts):
            return parts
    return _parts([cell], "[,;|]")


def names_in(table: DataTable, headers: Sequence[str]) -> set[str]:
    """Find the names that some columns use, where nothing lists them."""
    cells = [cell for header in headers for cell in cells_of(table, header, set())]
    listed = {word(entry) for cell in cells if isinstance(cell, list) for entry in cell}
    texts = {cell for cell in cells if isinstance(cell, str)} - listed
    texts = {text for text in texts if not all(map(_NUMBER.fullmatch, _parts([text], r"[\s,;|]")))}
    marks = [mark for mark in _MARKS if any(re.search(mark, text) for text in texts)]
    if marks:
        texts = set(_parts(texts, marks[0]))
        for mark in marks[1:]:
            names = listed | texts
            lists = {text for text in texts if not names.isdisjoint(_parts([text], mark))}
            texts = texts - lists | set(_parts(lists, mark))
        return listed | texts
    doubtful = [mark for mark in _MARKS_IN_NAMES if any(re.search(mark, text) for text in texts)]
    for mark in doubtful:
        if _separates(mark, texts, listed):
            return listed | set(_parts(texts, mark))
    if doubtful:
        example = min(text for text in texts if re.search(doubtful[0], text))
        raise TrackevalError(
            f"{table.path}: nothing shows whether {example!r:.60} is one label or several. List "
            "all labels in data.classes."
        )
    return listed | texts


def _separates(mark: str, texts: set[str], listed: set[str]) -> bool:
    """Whether a mark separates names: a part also stands alone, or parts change their order."""
    several = [parts for text in texts if len(parts := _parts([text], mark)) > 1]
    stands_alone = any(part in texts or part in listed for parts in several for part in parts)
    return stands_alone or len(set(map(frozenset, several))) < len(set(map(tuple, several)))


def _parts(texts: Iterable[str], mark: str) -> list[str]:
    return [name for text in texts for part in re.split(mark, text) if (name := part.strip())]
