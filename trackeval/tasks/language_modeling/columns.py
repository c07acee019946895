"""Finding the columns that a language model is scored on, and refusing tables of other tasks."""

from collections.abc import Sequence

from trackeval.config.pipeline import ColumnNames
from trackeval.data.conversations import ALPACA_HEADERS, MESSAGES_HEADERS, has_messages
from trackeval.data.delimited import header_key
from trackeval.data.tables import DataTable
from trackeval.data.texts import CHOICE_HEADERS, text_keys
from trackeval.data.written_values import parse_nested
from trackeval.errors import TrackevalError
from trackeval.predict.chat import ASSISTANT
from trackeval.predict.messages import read_messages

_PAIRS = (("prompt", "completion"), ("prompt", "response"), ("context", "continuation"))
_ANSWERS = ("answer", "answers", "output", "response", "completion", "target", "solution")
HEADERS = (*(name for pair in _PAIRS for name in pair), *MESSAGES_HEADERS, *ALPACA_HEADERS)
"""Names by which a header row is known."""


def scored_columns(table: DataTable, named: ColumnNames) -> tuple[list[str], bool]:
    """Return the one or two columns to score, and whether they make conversations."""
    if named.input:
        headers = text_keys(list(table.columns), named, table.path)
    else:
        _refuse_other_tasks(table)
        headers = _usual_columns(table, named)
    texts = [header for header in headers if not has_messages(table, header)]
    for header in texts:
        if table.nested is not None or header not in headers[1:]:  # An answer in CSV may be JSON.
            table.require_plain(header, "text")
    is_alpaca = not named.input and headers == _found(table, ALPACA_HEADERS)
    return headers, is_alpaca or texts != headers


def _usual_columns(table: DataTable, named: ColumnNames) -> list[str]:
    """Find the columns to score by their usual names.

    A `text` beside Alpaca's columns is the whole row, in the prompt that it was trained with.
    """
    if pair := next((found for pair in _PAIRS if (found := _found(table, pair))), None):
        return pair
    chats = [header for name in MESSAGES_HEADERS if (header := table.find([name]))]
    if chats := [
        each for each in chats if each in (table.nested or ()) or has_messages(table, each)
    ]:
        answer = table.find(_ANSWERS)
        return [chats[0], answer] if answer and _ends_unanswered(table, chats[0]) else chats[:1]
    if not table.find(["text"]) and (alpaca := _found(table, ALPACA_HEADERS)):
        return alpaca
    headers = text_keys(list(table.columns), named, table.path)
    if header_key(headers[0]) != "text" and (other := table.find([*_ANSWERS, *headers[1:]])):
        raise TrackevalError(
            f"{table.path}: has {headers[0]} and {other}, so it is no table of plain texts. To "
            f"score the second after the first, with nothing between, set "
            f"data.columns.input=[{headers[0]},{other}]; to score one alone, name that."
        )
    return headers


def _ends_unanswered(table: DataTable, header: str) -> bool:
    """Whether the first row's messages are only a prompt, whose answer is in another column."""
    messages = read_messages(parse_nested(table.columns[header][0]), table.where(0))
    return all(each["role"] != ASSISTANT for each in messages[-1:])


def _refuse_other_tasks(table: DataTable) -> None:
    if choices := table.find(CHOICE_HEADERS):
        raise TrackevalError(
            f"{table.path}: has {choices}, so it holds multiple-choice questions, and a language "
            "model's next tokens do not tell how many it answers. Set task=multiple-choice; or, to "
            "score a column as plain text, name it in data.columns.input."
        )
    if pair := _found(table, ("chosen", "rejected")):
        prompt = table.find(["prompt", "question", *MESSAGES_HEADERS])
        columns = f"[{prompt},{pair[0]}]" if prompt else pair[0]
        raise TrackevalError(
            f"{table.path}: has chosen and rejected, so it holds preferences, which a loss does "
            f"not measure. To score the chosen answers alone, set data.columns.input={columns}"
        )
    verdicts = table.find(["label", "kto_tag"])
    scored = _found(table, _PAIRS[0]) or _found(table, ["messages"])
    if verdicts and scored:
        cells = [cell.strip().lower() for cell in table.columns[verdicts]]
        if "false" in cells:
            raise TrackevalError(
                f"{table.where(cells.index('false'))}: its {verdicts} is false, so it is an "
                "answer that the model should not give. Remove such rows, or score all with "
                f"data.columns.input=[{','.join(scored)}]"
            )


def _found(table: DataTable, names: Sequence[str]) -> list[str]:
    """Return the headers of all of these columns, or else none."""
    headers = [header for name in names if (header := table.find([name]))]
    return headers if len(headers) == len(names) else []
