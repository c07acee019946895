"""A table's questions, their choices, and which of those is right."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count, takewhile
from string import ascii_uppercase
from typing import Any, NamedTuple

from trackeval.data.tables import DataTable
from trackeval.data.written_values import parse_list, parse_nested
from trackeval.errors import TrackevalError, listing
from trackeval.tasks.multiple_choice.options import ChoiceOptions

QUESTION_HEADERS = ("question", "query", "prompt", "goal", "ctx", "input", "text")
ANSWER_HEADERS = ("answer", "answer_key", "label", "gold", "target")
LIST_HEADERS = ("choices", "options", "endings")
_CONTEXT_HEADERS = ("context", "passage", "article", "paragraph", "premise")
_STEMS = ("", "choice", "option", "ending", "sol", "answer")


class Choices(NamedTuple):
    """A question's choices, and the letters by which an answer may name them."""

    texts: list[str]
    letters: Sequence[str] = ascii_uppercase


def read_questions(table: DataTable, options: ChoiceOptions) -> tuple[list[str], list[str]]:
    """Return the questions and their columns. The texts of two columns are joined by a line end."""
    named = options.columns.input
    wanted: list[Sequence[str]] = [
        [name] for name in ([named] if isinstance(named, str) else named or ())
    ]
    remedy = "Name it in data.columns.input."
    headers = [table.require("question", names, remedy) for names in wanted or [QUESTION_HEADERS]]
    if not named and (context := table.find(_CONTEXT_HEADERS)):
        raise TrackevalError(
            f"{table.path}: has {context} beside {headers[0]}, which the model would not get. Set "
            f"data.columns.input=[{context},{headers[0]}] for both, or "
            f"data.columns.input={headers[0]} if that is all it reads."
        )
    for header in headers:
        table.require_plain(header, "text")
    table.filled(headers[-1])
    rows = zip(*(_texts(table, header) for header in headers), strict=True)
    return ["\n".join(filter(None, cells)) for cells in rows], headers


def read_choices(table: DataTable, options: ChoiceOptions) -> tuple[list[Choices], list[str]]:
    """Return each row's choices, and the columns that they came from."""
    headers = [table.require("choice", [name], "Check data.choices.") for name in options.choices]
    if not headers and not table.find(LIST_HEADERS):
        headers = _column_for_each(table)
    remedy = "Name it, or a column for each choice, in data.choices."
    headers = headers or [table.require("choices", LIST_HEADERS, remedy)]
    if len(headers) == 1:
        found = list(map(_listed, table.lists.get(headers[0]) or table.columns[headers[0]]))
    else:
        for header in headers:
            table.require_plain(header, "choice")
        rows = zip(*(_texts(table, header) for header in headers), strict=True)
        found = [Choices(_without_empty_end(list(cells))) for cells in rows]
    for row, (texts, _) in enumerate(found):
        if len(texts) < 2 or not all(text.strip() for text in texts):
            cells = listing(table.columns[header][row] for header in headers)
            raise TrackevalError(
                f"{table.where(row)}: the choices are {cells!r:.80}. Give two or more texts, none "
                'of them empty, as in ["yes", "no"].'
            )
    return found, headers


def read_answers(
    table: DataTable, options: ChoiceOptions, choices: list[Choices]
) -> tuple[list[int], str, str]:
    """Return each right choice's place, the column, and the way in which that names them."""
    names = [options.columns.label] if options.columns.label else ANSWER_HEADERS
    header = table.require("answer", names, "Name it in data.columns.label.")
    cells, stated = table.filled(header), options.answers
    read = {way: list(map(find, cells, choices)) for way, find in _WAYS.items()}
    # Counting from 1 is never assumed: one wrong row would then shift all the answers.
    ways = [way for way in _WAYS if way != "from-1"] if stated == "auto" else [stated]
    best = min(ways, key=lambda way: read[way].count(-1))
    if -1 in (places := read[best]):
        row, from_one = places.index(-1), -1 not in read["from-1"]
        raise TrackevalError(
            f"{table.where(row)}: {header} is {cells[row]!r:.60}, which is none of its "
            f"{len(choices[row].texts)} choices. "
            + (
                "If the choices are counted from 1, set data.answers=from-1."
                if from_one
                else "Give each row's as a place from 0, as a letter, or as the choice's text."
            )
        )
    if other := next((w for w in ways if -1 not in read[w] and read[w] != places), None):
        raise TrackevalError(
            f"{table.path}: {header} can be read in two ways that give different choices. Set "
            f"data.answers={best} or data.answers={other}."
        )
    return places, header, best


def _place(wanted: str, names: Iterable[str]) -> int:
    return next((n for n, name in enumerate(names) if name.strip() == wanted), -1)


def _by_number(first: int) -> Callable[[str, Choices], int]:
    """Make a reader of answers that count from `first`, which pandas may have written as 1.0."""
    return lambda cell, own: _place(
        cell.removesuffix(".0"), map(str, range(first, first + len(own.texts)))
    )


_WAYS: dict[str, Callable[[str, Choices], int]] = {
    "from-0": _by_number(0),
    "from-1": _by_number(1),
    "letter": lambda cell, own: _place(cell.strip("().").upper(), own.letters[: len(own.texts)]),
    "text": lambda cell, own: _place(cell, own.texts),
}


def _texts(table: DataTable, header: str) -> list[str]:
    """Return a column's texts. White space is scored too, except around the cells of a CSV file."""
    cells = table.columns[header]
    return [cell.strip() for cell in cells] if table.nested is None else cells


def _column_for_each(table: DataTable) -> list[str]:
    """Find columns such as `A` to `D`, `option_a`, `ending0` or `sol1`, and those that follow."""
    for stem in _STEMS:
        for marks in (ascii_uppercase, count(0), count(1)):
            found = takewhile(bool, (table.find([f"{stem}{mark}"]) for mark in marks))
            if len(headers := list(map(str, found))) > 1:
                return headers
    return []


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _listed(cell: Any) -> Choices:
    """Read a list, or a mapping of `text` and `label` as ARC has it. Anything else has no texts."""
    if isinstance(cell, str):
        cell = parse_nested(cell) if cell.lstrip().startswith("{") else parse_list(cell)
    letters: Sequence[str] = ascii_uppercase
    if isinstance(cell, dict) and isinstance(cell.get("label"), list):
        cell, letters = cell.get("text"), [str(each).upper() for each in cell["label"]]
    is_plain = isinstance(cell, list) and all(type(each) in (str, int, float) for each in cell)
    return Choices(list(map(str, cell)) if is_plain else [], letters)
