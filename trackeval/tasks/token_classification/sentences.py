"""Reading tagged sentences: CoNLL's columns, or a table with lists of tokens and tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from trackeval.config.pipeline import ColumnNames
from trackeval.data.prediction_tables import PREDICTIONS
from trackeval.data.samples import ID_HEADERS
from trackeval.data.tables import DataTable, read_table
from trackeval.data.texts import is_table, text_columns
from trackeval.errors import TrackevalError
from trackeval.predict.text_files import MAX_TEXT_BYTES, read_lines, stream_lines
from trackeval.tasks.token_classification.spans import as_iob2, parse, spans_of

_WORDS = ("tokens", "words", "sentence", "text")
_TAGS = ("tags", "ner_tags", "labels", "label", "ner")
_DOCUMENT_START = "-DOCSTART-"
_Line = tuple[int, list[str]]


@dataclass
class Sentence:
    id: str
    words: list[str]
    tags: list[str]
    lines: list[int]
    """Where each word stands in the file."""
    columns: dict[str, str] = field(default_factory=dict)
    predicted: list[str] = field(default_factory=list)

    def row(self) -> dict[str, Any]:
        """The start of its record, which is the same in every scheme of tags."""
        label = "\t".join(as_iob2(spans_of(self.tags), len(self.words)))
        start = {"id": self.id, "label_name": label, **self.columns}
        return start | text_columns(" ".join(self.words))


@dataclass
class Corpus:
    source: Path
    sentences: list[Sentence]

    @property
    def types(self) -> list[str]:
        return sorted({parse(tag)[1] for each in self.sentences for tag in each.tags} - {""})

    @property
    def grouping(self) -> dict[str, str]:
        """The run's `data.group`, if there are several documents."""
        documents = {each.columns.get("data.document") for each in self.sentences}
        return {"group": "document"} if len(documents) > 1 else {}


def read_corpus(
    path: Path, named: ColumnNames, names: list[str] | None, *, predicted: bool
) -> Corpus:
    """`names` are for tags that are numbers. With `predicted`, a second list of tags is read."""
    if _is_conll(path):
        return Corpus(path, _read_conll(path, names, 2 if predicted else 1))
    table = read_table(path, [*_WORDS, *_TAGS, *filter(None, [named.label, named.id])])
    return corpus_of(table, named, names, predicted=predicted)


def corpus_of(
    table: DataTable, named: ColumnNames, names: list[str] | None, *, predicted: bool
) -> Corpus:
    used = [
        table.require(
            "token", [str(named.input)] if named.input else _WORDS, "Set data.columns.input."
        ),
        table.require("tag", [named.label] if named.label else _TAGS, "Set data.columns.label."),
    ]
    used += [table.require("prediction", PREDICTIONS, "Add it.")] if predicted else []
    identifier = (
        table.require("id", [named.id], "Check it.") if named.id else table.find(ID_HEADERS)
    )
    ids = table.unique(identifier) if identifier else list(map(str, range(len(table.lines))))
    others = table.others([identifier, *used, *table.lists])
    names, sentences = table.label_names.get(used[1]) or names, []
    for row, (words, *sides) in enumerate(zip(*(_lists(table, n) for n in used), strict=True)):
        if not words or any(len(tags) != len(words) for tags in sides):
            raise TrackevalError(
                f"{table.where(row)}: has {len(words)} tokens and "
                f"{' and '.join(str(len(tags)) for tags in sides)} tags. Give each sentence at "
                "least one token, and each token one tag."
            )
        sides = [[_tag(tag, names, table.where(row)) for tag in tags] for tags in sides]
        columns = {name: cells[row] for name, cells in others.items()}
        lines = [table.lines[row]] * len(words)
        sentences.append(Sentence(ids[row], words, sides[0], lines, columns, sides[-1]))
    return Corpus(table.path, sentences)


def _is_conll(path: Path) -> bool:
    """CoNLL's columns are often saved as `.tsv`, but with no header of lists."""
    if not is_table(path) or ".tsv" not in path.name.lower():
        return not is_table(path)
    first = "".join(line for _, line in islice(read_lines(path), 1)).lower().split("\t")
    return not {"tokens", "words", "sentence", "text"} & set(first)


def _lists(table: DataTable, header: str) -> list[list[str]]:
    pairs = zip(table.listed(header), table.columns[header], strict=True)
    return [text.split() if listed is None else list(map(str, listed)) for listed, text in pairs]


def _tag(tag: str, names: list[str] | None, where: str) -> str:
    if not re.fullmatch(r"-?\d+", tag := tag.strip()):
        return tag
    if not 0 <= int(tag) < len(names or ()):
        raise TrackevalError(
            f"{where}: has the tag {tag}, a number with no name. Data sets and models number their "
            "tags differently, so list the data's own in data.classes."
        )
    return (names or [])[int(tag)]


def _read_conll(path: Path, names: list[str] | None, tag_columns: int) -> list[Sentence]:
    sentences: list[Sentence] = []
    width, documents = 0, []
    for document, lines in _blocks(path):
        width = width or max(len(lines[0][1]), 1 + tag_columns)
        for number, cells in lines:
            if len(cells) != width:
                raise TrackevalError(
                    f"{path}, line {number}: has {len(cells)} column(s), and not {width}. Write a "
                    "word first and its tag last (or, to import, its tag and then the predicted "
                    "one), with an empty line after each sentence."
                )
        tags, said = (
            [_tag(cells[column], names, f"{path}, line {number}") for number, cells in lines]
            for column in (-tag_columns, -1)
        )
        words, numbers = [cells[0] for _, cells in lines], [number for number, _ in lines]
        sentences.append(Sentence(str(len(sentences)), words, tags, numbers, predicted=said))
        documents.append(document)
    if not sentences:
        raise TrackevalError(f"{path}: has no sentences. Check that it is the right file.")
    if documents[0] != documents[-1]:
        for sentence, document in zip(sentences, documents, strict=True):
            sentence.columns["data.document"] = str(document - documents[0])
    return sentences


def _blocks(path: Path) -> Iterator[tuple[int, list[_Line]]]:
    """Yield each sentence's lines, with the number of its document."""
    document, lines = 0, list[_Line]()
    for number, line in enumerate(stream_lines(path, MAX_TEXT_BYTES), 1):
        cells = re.split(r" *\t[ \t]*" if "\t" in line.strip() else " +", line.strip(" \t\r\n"))
        is_comment = not lines and re.match(r"# ?\S+( \S+)? ?=|# newdoc", line)
        starts_document = cells[0] == _DOCUMENT_START or line.startswith("# newdoc")
        if line.strip() and not (is_comment or starts_document):
            lines.append((number, cells))
        elif lines:
            yield document, lines
            lines = []
        document += starts_document
    if lines:
        yield document, lines
