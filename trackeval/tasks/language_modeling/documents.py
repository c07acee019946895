"""A table's rows as a language model's samples: documents, completions or conversations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa

from trackeval.data.composed import SampleInputs
from trackeval.data.conversations import conversation_columns, read_conversations, said_in
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.items import Items
from trackeval.data.samples import TableReading, from_table
from trackeval.data.schema import DataSchema
from trackeval.data.sources import ListedSource
from trackeval.data.tables import DataTable
from trackeval.data.text_inputs import TableTexts
from trackeval.errors import TrackevalError
from trackeval.predict.chat import ChatTemplate, Conversation
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError, excerpt
from trackeval.predict.predictor import Predictor
from trackeval.predict.tokenizers import Text
from trackeval.tasks.language_modeling.columns import scored_columns
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.predictor import LanguageModel


@dataclass(frozen=True)
class TextsSchema(DataSchema):
    """A schema that also has the rows, by whose lengths the recipe chooses its windows."""

    rows: Sequence[Text | Conversation] = ()

    @property
    def has_prompts(self) -> bool:
        return not all(isinstance(row, str) for row in self.rows[:1])


def open_rows(
    table: DataTable, options: LanguageOptions, items: Items | None
) -> tuple[ListedSource, SampleInputs]:
    def listed(inputs: Iterable[Any], headers: list[str]) -> ListedSource:
        reading = TableReading(options.columns, labelled=False)
        samples = from_table(table, reading, pa.array(inputs), headers)
        return ListedSource(samples, options.limit, items)

    headers, are_chats = scored_columns(table, options.columns)
    if are_chats:
        rows, headers = read_conversations(table, headers, options.turns)
        _require_something(
            [bool(row.answers) for row in rows],
            "it has no turn of the assistant to score",
            table,
            options,
        )
        source = listed(range(len(rows)), headers)
        return source, Chats(source, rows, options.turns)
    sides = [[cell.replace("\r\n", "\n") for cell in table.columns[n]] for n in headers]
    _require_something(
        [bool(text.strip()) for text in sides[-1]], f"its {headers[-1]} is empty", table, options
    )
    source = listed(sides[0] if len(sides) == 1 else list(zip(*sides, strict=True)), headers)
    return source, Documents(source)


def _require_something(
    filled: list[bool], fault: str, table: DataTable, options: LanguageOptions
) -> None:
    if not all(filled) and (options.on_error != "skip" or not any(filled)):
        raise TrackevalError(
            f"{table.where(filled.index(False))}: {fault} ({filled.count(False)} such row(s)). "
            "Remove them, or set data.on_error=skip to leave them out and count them."
        )


class Documents(TableTexts):
    """Documents as samples, the longest first, with their white space as it is."""

    takes = "documents"

    def schema(self) -> DataSchema:
        return TextsSchema(self.takes, self.trial, rows=self._texts())

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        self._source.put_longest_first(predictor.lengths(self._texts()))

    def load(self, batch: Batch) -> None:
        super().load(batch)
        batch.complete(_count_bytes)


def _count_bytes(sample: Sample) -> None:
    scored = sample.input if isinstance(sample.input, str) else sample.input[1]
    if not scored.strip():
        raise UnreadableSampleError("its text is empty")
    sample.row["bytes"] = len(scored.encode())


class Chats(SampleInputs):
    """Conversations as samples. The source lists the place of each among the `rows`."""

    takes = "conversations"

    def __init__(self, source: ListedSource, rows: list[Conversation], turns: str) -> None:
        self._source, self._rows, self._turns = source, rows, turns
        self._listed = [rows[place] for place in source.listing.column("input")]

    def schema(self) -> DataSchema:
        return TextsSchema(self.takes, rows=[row for row in self._listed if row.answers])

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        lengths = [sum(len(said_in(each)) for each in row.messages) for row in self._listed]
        self._source.put_longest_first(lengths)
        info.protocol["turns"] = self._turns
        first = next(row for row in self._rows if row.answers)
        self._template = cast("LanguageModel", predictor).template
        shown = _marked(first, self._template)
        info.settings.append(ResolvedSetting("first chat", shown, "the chat template"))

    def load(self, batch: Batch) -> None:
        batch.complete(self._fetch)

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        size = self._template.scored_bytes(sample.input)
        return {"bytes": size, **conversation_columns(sample.input)}

    def facts(self) -> Iterable[Any]:
        return (conversation_columns(row)["hash"] for row in self._listed)

    def _fetch(self, sample: Sample) -> None:
        sample.input = self._rows[sample.input]
        if not sample.input.answers:
            raise UnreadableSampleError("it has no turn of the assistant to score")


def _marked(conversation: Conversation, template: ChatTemplate) -> str:
    """Show a conversation as the model gets it, with what is scored in brackets."""
    text = template.render(conversation)
    for start, end in reversed(template.answers(conversation, text)):
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    return excerpt(text)
