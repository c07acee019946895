"""A table of conversations: whole ones, prompts with their completions, or Alpaca's columns."""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from trackeval.data.tables import DataTable
from trackeval.data.written_values import parse_nested
from trackeval.errors import TrackevalError
from trackeval.predict.chat import ASSISTANT, Conversation, Message
from trackeval.predict.digests import content_hash
from trackeval.predict.messages import is_message, read_messages, require_no_media

MESSAGES_HEADERS = ("messages", "conversations", "conversation", "chat")
ALPACA_HEADERS = ("instruction", "output")
Turns = Literal["all", "last"]


class Conversations(NamedTuple):
    """A table's rows as conversations, and the columns that they were made of."""

    rows: list[Conversation]
    headers: list[str]


def has_messages(table: DataTable, header: str) -> bool:
    """Whether the column's first list or mapping is of messages, even if written in a string."""
    cell = table.columns[header][(table.nested or {}).get(header, 0)]
    value = parse_nested(cell)
    if isinstance(value, list):
        return any(map(is_message, value))
    is_nested = header in (table.nested or {})  # In a string, one mapping may be a JSON answer.
    return is_nested and is_message(value)


def read_conversations(table: DataTable, headers: Sequence[str], turns: Turns) -> Conversations:
    """Read each row as a conversation, with its `system` and `tools`.

    `headers` are one column of whole conversations, or those of a prompt and its completion. Two
    columns of plain texts are Alpaca's. A row may have no turn to score.
    """
    is_alpaca = not any(has_messages(table, header) for header in headers)
    names = ("system", "tools", *(("input", "history") if is_alpaca else ()))
    further = {name: header for name in names if (header := table.find([name]))}
    rows = []
    for row in range(len(table.lines)):
        where, cells = table.where(row), {n: own[row] for n, own in table.columns.items()}
        require_no_media(cells, where)
        fields = {name: cells[header] for name, header in further.items()}
        sides = [cells[header] for header in headers]
        prompt, scored = _alpaca(sides, fields, where) if is_alpaca else _sides(sides, where)
        if fields.get("system") and [m["role"] for m in (*prompt, *scored)][:1] != ["system"]:
            prompt.insert(0, {"role": "system", "content": fields["system"]})
        answers = [n for n, message in enumerate(scored, len(prompt)) if _is_answer(message)]
        messages, tools = [*prompt, *scored], _tools(fields.get("tools", ""), where)
        rows.append(
            Conversation(messages, answers[-1:] if turns == "last" else answers, tools, where)
        )
    return Conversations(rows, [*headers, *further.values()])


def conversation_columns(conversation: Conversation) -> dict[str, str]:
    """Return a conversation's part of its record, which no model's template changes."""
    messages = conversation.messages
    content = json.dumps([messages, conversation.answers, conversation.tools], sort_keys=True)
    shown = "\n".join(f"{each['role']}: {said_in(each)}" for each in messages)
    return {"text": shown, "hash": content_hash(content.encode())}


def said_in(message: Message) -> str:
    """Return a message's content, with its tool calls as JSON."""
    calls = (each["function"] for each in message.get("tool_calls", ()))
    return "".join([message["content"], *(json.dumps(c, ensure_ascii=False) for c in calls)])


def _is_answer(message: Message) -> bool:
    """Tell whether a turn is scored: the assistant's, not empty, and with no `weight` of 0."""
    return (
        message["role"] == ASSISTANT
        and message.get("weight") != 0
        and bool(said_in(message).strip())
    )


def _sides(cells: list[str], where: str) -> tuple[list[Message], list[Message]]:
    """Split a row's messages into the prompt, which is not scored, and the rest."""
    if len(cells) == 1:
        return [], read_messages(
            cells[0] if (value := parse_nested(cells[0])) is None else value, where
        )
    prompt, completion = _side(cells[0], "user", where), _side(cells[1], ASSISTANT, where)
    if prompt[-1] in completion:  # Sets of preferences often repeat the prompt there.
        length = completion.index(prompt[-1]) + 1
        return completion[:length], completion[length:]
    return prompt, completion


def _side(cell: str, role: str, where: str) -> list[Message]:
    """Read a prompt or a completion, which may be messages or a plain text."""
    value = parse_nested(cell)
    if any(map(is_message, value if isinstance(value, list) else [value])):
        return read_messages(value, where)
    return [{"role": role, "content": "" if value == [] else cell}]


def _alpaca(
    cells: list[str], fields: dict[str, str], where: str
) -> tuple[list[Message], list[Message]]:
    """Turn Alpaca's columns into messages. As in LLaMA-Factory, the input is a second line."""
    history = parse_nested(fields.get("history") or "[]")
    if not (isinstance(history, list) and all(map(_is_exchange, history))):
        raise TrackevalError(f"{where}: has a history that is no list of pairs of texts. Fix it.")
    question = "\n".join(filter(None, [cells[0], fields.get("input")]))
    return [], [
        {"role": role, "content": text}
        for exchange in [*history, [question, cells[1]]]
        for role, text in zip(("user", ASSISTANT), exchange, strict=True)
    ]


def _is_exchange(entry: Any) -> bool:
    return isinstance(entry, list) and list(map(type, entry)) == [str, str]


def _tools(cell: str, where: str) -> list[Any] | None:
    """Read a row's tools, and wrap ShareGPT's bare functions as templates expect them."""
    tools = parse_nested(cell or "[]")
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise TrackevalError(f"{where}: has tools that are no list of JSON schemas. Fix them.")
    return [t if "function" in t else {"type": "function", "function": t} for t in tools] or None
