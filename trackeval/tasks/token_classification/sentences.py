"""Reading tagged sentences: CoNLL's columns, or a table with lists of tokens and tags."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from trackeval.data.class_lists import given_classes
from trackeval.data.prediction_tables import PREDICTIONS
from trackeval.data.samples import ID_HEADERS
from trackeval.data.tables import DataTable, not_scored, read_table
from trackeval.data.texts import is_table, text_columns
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.text_files import MAX_TEXT_BYTES, read_lines, stream_lines
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.schemes import (
    DESCRIPTIONS,
    Scheme,
    fits,
    scheme_of,
    with_prefixes,
)
from trackeval.tasks.token_classification.spans import as_iob2, parse, spans_of

_WORDS = ("tokens", "words", "sentence", "text")
_TAGS = ("tags", "ner_tags", "labels", "label", "ner")
_DOCUMENT_START = "-DOCSTART-"
_Line = tuple[int, list[str]]


@dataclass
class Sentence:
    """A sentence's words with their true tags and, in an import, the predicted ones."""

    id: str
    words: list[str]
    tags: list[str]
    lines: list[int]
    """Where each word stands in the file."""
    columns: dict[str, str] = field(default_factory=dict)
    predicted: list[str] = field(default_factory=list)

    def row(self) -> dict[str, Any]:
        """Make the start of the sentence's record, which is the same in every scheme of tags."""
        label = "\t".join(as_iob2(spans_of(self.tags), len(self.words)))
        start = {"id": self.id, "label_name": label, **self.columns}
        return start | text_columns(" ".join(self.words))


@dataclass
class Corpus:
    """A file's tagged sentences, and how its tags were read."""

    source: Path
    sentences: list[Sentence]
    columns: ResolvedSetting
    """Which of the file's columns were read."""
    scheme: Scheme = "prefixes"
    """How the file wrote the true tags. The sentences have them with prefixes."""
    bare: Scheme | None = None
    """How tags with no prefix are read, if `data.bare_tags` says so."""

    @property
    def types(self) -> list[str]:
        return sorted({parse(tag)[1] for each in self.sentences for tag in each.tags} - {""})

    @property
    def grouping(self) -> dict[str, str]:
        """The run's `data.group`, if there are several documents."""
        documents = {each.columns.get("data.document") for each in self.sentences}
        return {"group": "document"} if len(documents) > 1 else {}

    def scheme_for(self, predicted: Iterable[str]) -> Scheme:
        """Return the scheme of a model's tags. Bare ones are runs, unless the data's are words."""
        return scheme_of(predicted, self.bare or ("words" if self.scheme == "words" else "runs"))

    def settings(self, predicted: Scheme) -> list[ResolvedSetting]:
        """Say how the file was read, and the model's tags."""
        scheme = DESCRIPTIONS[self.scheme]
        if predicted != self.scheme:
            scheme += f"; the predicted tags have {DESCRIPTIONS[predicted]}"
        source = "data.bare_tags" if self.bare else "the tags"
        return [self.columns, ResolvedSetting("tag scheme", scheme, source)]


def read_corpus(path: Path, options: TaggingOptions, *, predicted: bool) -> Corpus:
    """Read a file of tagged sentences. With `predicted`, it has a second list of tags."""
    if _is_conll(path):
        corpus = _read_conll(path, given_classes(options.classes), 2 if predicted else 1)
        return _with_scheme(corpus, options.bare_tags)
    named = options.columns
    table = read_table(path, [*_WORDS, *_TAGS, *filter(None, [named.label, named.id])])
    return corpus_of(table, options, predicted=predicted)


def corpus_of(table: DataTable, options: TaggingOptions, *, predicted: bool) -> Corpus:
    named, names = options.columns, given_classes(options.classes)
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
    roles = {identifier or "": "id"} | dict(
        zip(used, ("words", "tags", "prediction"), strict=False)
    )
    corpus = Corpus(table.path, sentences, table.columns_setting(roles, "the header"))
    return _with_scheme(corpus, options.bare_tags)


def _with_scheme(corpus: Corpus, bare: Scheme | None) -> Corpus:
    """Find the scheme of the true tags, refuse those that break it, and give all a prefix."""
    corpus.bare = bare
    corpus.scheme = scheme_of((tag for each in corpus.sentences for tag in each.tags), bare)
    for sentence in corpus.sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if bare != "words" and not fits(tag, corpus.scheme):
                raise TrackevalError(
                    f"{corpus.source}, line {line}: has the tag {tag!r:.60}, but the others have "
                    f"{DESCRIPTIONS[corpus.scheme].partition(',')[0]}. Correct it, or set "
                    "data.bare_tags=words if a tag with no prefix is an entity of one word."
                )
        sentence.tags = with_prefixes(sentence.tags, corpus.scheme)
    return corpus


def _is_conll(path: Path) -> bool:
    """Whether a file has CoNLL's columns, as a `.tsv` with no header of lists may too."""
    if not is_table(path) or ".tsv" not in path.name.lower():
        return not is_table(path)
    first = "".join(line for _, line in islice(read_lines(path), 1)).lower().split("\t")
    return not {"tokens", "words", "sentence", "text"} & set(first)


def _lists(table: DataTable, header: str) -> list[list[str]]:
    """Read a column as lists if most of its cells are lists, and else split it at spaces."""
    listed, texts = table.listed(header), table.columns[header]
    if 2 * listed.count(None) > len(listed):
        table.require_plain(header, "list of texts")
        return [text.split() for text in texts]
    for row, cell in enumerate(listed):
        if any(isinstance(entry, list | dict) for entry in cell or ()):
            raise TrackevalError(
                f"{table.where(row)}: {header} has lists or mappings in it. Give one tag for each "
                "token; spans with offsets are not read."
            )
    pairs = zip(listed, texts, strict=True)
    return [text.split() if cell is None else list(map(str, cell)) for cell, text in pairs]


def _tag(tag: str, names: list[str] | None, where: str) -> str:
    if not re.fullmatch(r"-?\d+", tag := tag.strip()):
        return tag
    if not 0 <= int(tag) < len(names or ()):
        raise TrackevalError(
            f"{where}: has the tag {tag}, a number with no name. Data sets and models number their "
            "tags differently, so list the data's own in data.classes."
        )
    return (names or [])[int(tag)]


def _read_conll(path: Path, names: list[str] | None, tag_columns: int) -> Corpus:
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
    _refuse_numbered_words(path, sentences)
    last = "tag and prediction last" if tag_columns == 2 else "tag last"
    between = [f"column {number}" for number in range(2, width - tag_columns + 1)]
    columns = ResolvedSetting("columns", f"word first, {last}{not_scored(between)}", "CoNLL")
    return Corpus(path, sentences, columns)


def _refuse_numbered_words(path: Path, sentences: list[Sentence]) -> None:
    """Refuse a file whose first column numbers the words, as CoNLL-U's and GermEval's do."""
    longer = [each.words for each in sentences if len(each.words) > 1]
    if 2 * sum(words[:2] in (["0", "1"], ["1", "2"]) for words in longer) > len(longer):
        raise TrackevalError(
            f"{path}, line {sentences[0].lines[0]}: its first column numbers the words. Keep only "
            "the column of words and, last, that of the tags to score."
        )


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
