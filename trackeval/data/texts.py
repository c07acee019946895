"""Labelled texts, or pairs of texts, from a table."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from trackeval.config.pipeline import ColumnNames
from trackeval.data.delimited import header_key
from trackeval.data.samples import Samples, TableReading, from_table
from trackeval.data.shard_files import find_shards
from trackeval.data.tables import DataTable, read_table
from trackeval.errors import TrackevalError, listing
from trackeval.predict.digests import content_hash

PAIR_SEPARATOR = " ‖ "
TEXT_HEADERS = ("text", "sentence", "review", "content", "input", "tweet", "question", "body")
CHOICE_HEADERS = ("choices", "options", "endings", "ending0", "option_a", "choice1", "option1")
_SECOND_HEADERS = ("hypothesis", "text_pair")
_ANSWER_HEADERS = ("answer", "answers", "context", "response", "document")
_TABLE_NAME = re.compile(r"(?i)\.(csv|tsv|jsonl?|ndjson)(\.gz)?$")
_PAIR_HEADERS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
)


def list_texts(path: Path, reading: TableReading) -> Samples:
    return texts_in(read_text_table(path, reading), reading)


def read_text_table(path: Path, reading: TableReading) -> DataTable:
    named = reading.named
    if path.is_dir() and not find_shards(path):
        raise TrackevalError(f"{path}: is a folder. Name a CSV, TSV, JSONL or Parquet file.")
    usual = [*TEXT_HEADERS, *(name for pair in _PAIR_HEADERS for name in pair), *reading.headers]
    return read_table(path, [*_given(named), *([named.label] if named.label else []), *usual])


def texts_in(table: DataTable, reading: TableReading) -> Samples:
    named, path = reading.named, table.path
    headers = text_keys([name for name in table.columns if name not in table.images], named, path)
    for header in headers:
        table.require_plain(header, "text")
    if not named.input and len(headers) == 1:
        _refuse_half_an_input(table, headers[0], named)
    texts = [[cell.strip() for cell in table.columns[header]] for header in headers]
    inputs = texts[0] if len(texts) == 1 else list(zip(*texts, strict=True))
    samples = from_table(table, reading, pa.array(inputs), headers)
    if empty := sum(not any(cells) for cells in zip(*texts, strict=True)):
        samples.warnings.append(f"{empty} sample(s) have no text; they were scored as empty.")
    return samples


def _refuse_half_an_input(table: DataTable, header: str, named: ColumnNames) -> None:
    """Refuse to guess one text column if another looks like the rest of the input."""
    others = [*CHOICE_HEADERS, *_SECOND_HEADERS, f"{header}2", f"{header}_b"]
    others += _ANSWER_HEADERS if header_key(header) == "question" else ()
    label = table.find([named.label or ""])
    found = (table.find([name]) for name in others)
    if other := next((name for name in found if name and name != label), None):
        raise TrackevalError(
            f"{table.path}: has {other} beside {header}, which the model would not get. Set "
            f"data.columns.input=[{header},{other}] for a pair of texts, or "
            f"data.columns.input={header} if that is all it reads."
        )


def text_columns(text: str | Sequence[str]) -> dict[str, str]:
    """A text's, or a pair's, part of its record."""
    shown = text if isinstance(text, str) else PAIR_SEPARATOR.join(text)
    return {"text": shown, "hash": content_hash(json.dumps(text).encode())}


def is_table(path: Path) -> bool:
    """Tell a table from a file of plain text, for a task that takes both."""
    return path.is_dir() or bool(_TABLE_NAME.search(path.name) or find_shards(path))


def text_keys(present: list[str], named: ColumnNames, where: object = "the data") -> list[str]:
    """Return the one or two of the columns `present` that hold the text."""
    known, given = {header_key(name): name for name in present}, _given(named)
    for option in [given] if given else [*_PAIR_HEADERS, *((name,) for name in TEXT_HEADERS)]:
        if all(header_key(name) in known for name in option):
            return [known[header_key(name)] for name in option]
    raise TrackevalError(
        f"{where}: no text column; looked for {listing(given or TEXT_HEADERS, 8)} among "
        f"{listing(present, 12)}. Name it, or a pair of them, in data.columns.input."
    )


def _given(named: ColumnNames) -> list[str]:
    return [named.input] if isinstance(named.input, str) else named.input or []
