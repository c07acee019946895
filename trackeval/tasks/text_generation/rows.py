"""Finding the prompts and the references in a table, or in files of lines."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trackeval.config.pipeline import ColumnNames
from trackeval.data.conversations import (
    MESSAGES_HEADERS,
    conversation_columns,
    has_messages,
    read_conversations,
)
from trackeval.data.delimited import header_key
from trackeval.data.tables import DataTable, from_values
from trackeval.data.texts import CHOICE_HEADERS, PAIR_SEPARATOR, text_columns
from trackeval.data.written_values import parse_list, parse_nested
from trackeval.errors import TrackevalError, listing
from trackeval.predict.chat import ASSISTANT, Conversation
from trackeval.predict.text_files import MAX_TEXT_BYTES, stream_lines
from trackeval.tasks.text_generation.prompts import Prompt

PROMPTS = (
    *("prompt", "instruction", "source", "question", "input", "problem", "query", "context"),
    *("article", "document", "dialogue", "text"),
)
_SEVERAL = ("references", "answers", "targets")
REFERENCES = (
    *("references", "reference", "completion", "target", "response", "output", "answer"),
    *("answers", "targets", "continuation", "summary", "highlights", "label"),
)
HEADERS = (*MESSAGES_HEADERS, *PROMPTS, *REFERENCES)
"""Names by which a header row is known."""
_PARTS = ("context", "passage", "input", "question", "instruction")
_SHORT = 40


@dataclass(frozen=True)
class Rows:
    """Each row's prompt and references. A row may lack either, until `require_whole`."""

    table: DataTable
    prompts: list[Prompt]
    references: list[list[str]]
    prompt_headers: list[str]
    reference_headers: list[str]

    @property
    def labels(self) -> list[str]:
        return [PAIR_SEPARATOR.join(each) for each in self.references]

    def fault(self, row: int) -> str | None:
        if not self.references[row]:
            hint = "" if self.reference_headers else ", which is a last turn of the assistant"
            return f"{self.table.where(row)}: has no reference{hint}"
        if self.prompts and not _says_something(self.prompts[row].content):
            return f"{self.table.where(row)}: has no prompt"
        return None

    def require_whole(self, remedy: str, *, may_skip: bool = False) -> None:
        faults = list(filter(None, map(self.fault, range(len(self.references)))))
        if faults and (not may_skip or len(faults) == len(self.references)):
            raise TrackevalError(f"{faults[0]} ({len(faults):,} such row(s)). {remedy}")

    def columns(self, row: int) -> dict[str, str]:
        """Return a row's part of its record, which no model's template changes."""
        cells: dict[str, Any] = {name: cells[row] for name, cells in self.table.columns.items()}
        for name in self.table.nested or ():
            cells[name] = cells[name] if (value := parse_nested(cells[name])) is None else value
        whole = {"row": json.dumps(cells, ensure_ascii=False, default=str)}
        if not self.prompts:
            return whole
        if isinstance(content := self.prompts[row].content, str):
            return text_columns(content) | {"request": ""} | whole
        request = json.dumps(self.prompts[row].request(), ensure_ascii=False)
        return conversation_columns(content) | {"request": request} | whole


def read_rows(table: DataTable, named: ColumnNames) -> Rows:
    """Read each row's prompt and references, as texts or as a conversation."""
    given = [named.input] if isinstance(named.input, str) else list(named.input or ())
    stated = [table.require("prompt", [name], "Check data.columns.input.") for name in given]
    prompt = stated[0] if stated else _prompt_header(table)
    answer = stated[1] if len(stated) > 1 else _reference_header(table, named, prompt)
    is_chat = has_messages(table, prompt) or has_messages(table, answer or prompt)
    is_alpaca = not stated and header_key(prompt) == "instruction"
    if is_chat or is_alpaca or table.find(["system"]):
        return _chats(table, prompt, answer)
    assert answer is not None
    if not stated:
        _refuse_half_a_prompt(table, prompt, answer)
    if table.nested is not None:
        table.require_plain(prompt, "prompt")
    texts = enumerate(cell.replace("\r\n", "\n") for cell in table.columns[prompt])
    prompts = [Prompt(text, table.where(row)) for row, text in texts]
    return Rows(table, prompts, read_references(table, answer), [prompt], [answer])


def read_references(table: DataTable, header: str) -> list[list[str]]:
    """Read each row's references. Only a column with a plural name may have several."""
    found = []
    for row, cell in enumerate(table.columns[header]):
        texts: Any = [cell]
        if header_key(header) in _SEVERAL:
            value = parse_nested(cell) if cell.lstrip().startswith("{") else parse_list(cell)
            is_squad = isinstance(value, dict) and isinstance(value.get("text"), list)
            texts = value["text"] if isinstance(value, dict) and is_squad else value
            is_list = isinstance(texts, list) and (is_squad or cell.lstrip().startswith("["))
            texts = texts if is_list else [cell]
        elif row == (table.nested or {}).get(header) and cell.startswith('["'):
            raise TrackevalError(
                f"{table.where(row)}: {header} is a list ({cell:.60}). For several references, "
                "name the column `references`; for one in JSON, write it as a string."
            )
        written = (t if isinstance(t, str) else json.dumps(t) for t in texts if t is not None)
        found.append([text.replace("\r\n", "\n").strip() for text in written if text.strip()])
    return found


def table_of_lines(prompts: Path | None, references: Sequence[Path]) -> DataTable:
    """Make a table from files of lines, in which line n of each belongs to sample n."""
    first, *others = [*filter(None, [prompts]), *references]
    lines = [read_lines(first)]
    lines += [read_lines(path, like=(first, len(lines[0]))) for path in others]
    values: dict[str, list[Any]] = {"source": lines.pop(0)} if prompts else {}
    values["references"] = list(map(list, zip(*lines, strict=True)))
    return from_values(first, values, range(1, len(lines[0]) + 1))


def read_lines(path: Path, like: tuple[Path, int] | None = None) -> list[str]:
    """Read a sample from each line, even a blank one. `like` names a file with as many samples."""
    lines = [line.rstrip("\r\n") for line in stream_lines(path, MAX_TEXT_BYTES)]
    while len(lines) > (like[1] if like else 0) and not lines[-1].strip():
        lines.pop()
    if like and len(lines) != like[1]:
        raise TrackevalError(
            f"{path}, line {min(len(lines), like[1]) + 1}: the file has {len(lines):,} lines, but "
            f"{like[0]} has {like[1]:,} samples. Give one line for each, in the same order."
        )
    if not lines:
        raise TrackevalError(f"{path}, line 1: has no text. Check that it is the right file.")
    return lines


def _prompt_header(table: DataTable) -> str:
    if choices := table.find(CHOICE_HEADERS):
        raise TrackevalError(
            f"{table.path}: has {choices}, which the model would not get. Set "
            "task=multiple-choice or, if the prompts have them, name those in data.columns.input."
        )
    chats = (table.find([name]) for name in MESSAGES_HEADERS)
    nested = table.nested or ()
    if chat := next((n for n in chats if n and (n in nested or has_messages(table, n))), None):
        return chat
    names = [name for name in PROMPTS if name != "source" or not _names_origins(table)]
    return table.require("prompt", [*names, *MESSAGES_HEADERS], "Name it in data.columns.input.")


def _names_origins(table: DataTable) -> bool:
    """Whether `source` says where rows came from, as a short one beside another prompt does."""
    source, other = table.find(["source"]), table.find(set(PROMPTS) - {"source"})
    return bool(source and other and max(map(len, table.columns[source])) < _SHORT)


def _reference_header(table: DataTable, named: ColumnNames, prompt: str) -> str | None:
    """Find the column of references. None if the prompt's column has whole conversations."""
    if named.label:
        return table.require("reference", [named.label], "Check data.columns.label.")
    names = [name for name in REFERENCES if table.find([name]) != prompt]
    is_chat = has_messages(table, prompt) or header_key(prompt) in MESSAGES_HEADERS
    if not is_chat:
        return table.require("reference", names, "Name it in data.columns.label.")
    head = replace(table, lines=table.lines[:1])
    last = read_conversations(head, [prompt], "last").rows[0].messages[-1:]
    is_answered = any(each["role"] == ASSISTANT for each in last)
    return table.find(["references"] if is_answered else names)


def _refuse_half_a_prompt(table: DataTable, prompt: str, answer: str) -> None:
    parts = [] if header_key(prompt) == "prompt" else [table.find([name]) for name in _PARTS]
    if others := [each for each in parts if each and each not in (prompt, answer)]:
        raise TrackevalError(
            f"{table.path}: has {listing(others)} beside {prompt}, which the model would not get. "
            f"Write the whole prompt into one column, or set data.columns.input={prompt}."
        )


def _chats(table: DataTable, prompt: str, answer: str | None) -> Rows:
    """Read rows as conversations, whose last turn is the reference unless a column has that."""
    references = None
    if answer and not has_messages(table, answer):
        references = read_references(table, answer)
    turns = {answer: ["?"] * len(table.lines)} if answer and references else {}
    whole = replace(table, columns=table.columns | turns)
    chats, headers = read_conversations(whole, list(filter(None, [prompt, answer])), "last")
    prompts, last_turns = [], []
    for chat in chats:
        messages = chat.messages[:-1] if references else list(chat.messages)
        last = messages.pop() if messages and messages[-1]["role"] == ASSISTANT else {}
        if "tool_calls" in last and not references:
            raise TrackevalError(
                f"{chat.where}: ends in a call of a tool, and only text is compared. Write the "
                "call as the turn's content, as the model writes it."
            )
        last_turns.append(list(filter(None, [last.get("content", "").strip()])))
        prompts.append(Prompt(Conversation(messages, [], chat.tools, chat.where), chat.where))
    used = [header for header in headers if header != answer]
    return Rows(table, prompts, references or last_turns, used, [answer] if answer else [])


def _says_something(content: str | Conversation) -> bool:
    texts = [content] if isinstance(content, str) else [m["content"] for m in content.messages]
    return any(text.strip() for text in texts)
