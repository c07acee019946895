"""Retrieval sets: a corpus that is only ever streamed, its queries, and their judgments."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from trackeval.data.delimited import HEADER_WITHIN_LINES, Header, find_header, header_key, read_rows
from trackeval.data.tables import json_objects, parse_number, read_table
from trackeval.errors import TrackevalError, listing
from trackeval.predict.doubts import Doubt, Remark
from trackeval.predict.passages import Passage
from trackeval.predict.text_files import composed, read_lines, stream_lines

SOME = 0.05  # Published corpora lack a few documents, and hold a few of their queries.
_ID_HEADERS = ("id", "docid", "pid", "qid", "queryid", "corpusid")
_TEXT_HEADERS = ("text", "contents", "passage", "query")
_QRELS = {
    "query": ("query-id", "qid", "query"),
    "document": ("corpus-id", "doc-id", "pid", "document"),
    "grade": ("score", "relevance", "rel", "grade"),
}

Judgments = dict[str, dict[str, int]]
"""The grade of each judged document, for each query."""


def other_columns(
    entries: Sequence[Mapping[str, Any]], used: Collection[str]
) -> list[dict[str, str]]:
    """Make columns to slice on from the entries' other single values, and their `metadata`'s."""
    flat = [{**e["metadata"], **e} if isinstance(e.get("metadata"), dict) else e for e in entries]
    rows = [
        {
            f"data.{k}": str(v)
            for k, v in entry.items()
            if k not in used and isinstance(v, str | int | float)
        }
        for entry in flat
    ]
    empty = {name: "" for row in rows for name in row}
    return [empty | row for row in rows]


class CorpusDigest:
    """Identifies a corpus by a sum of hashes, which needs neither its order nor much memory."""

    def __init__(self) -> None:
        self.count = self._sum = 0

    def add(self, passage: Passage) -> None:
        content = json.dumps([passage.id, passage.title, passage.text]).encode()
        self.count += 1
        self._sum += int.from_bytes(hashlib.sha256(content).digest())

    def __str__(self) -> str:
        return f"v1:{self._sum % (1 << 256):064x}"


def find_file(folder: Path, role: str, names: list[str], remedy: str = "") -> Path:
    for path in (folder / (name + ending) for name in names for ending in ("", ".gz")):
        if path.is_file():
            return path
    raise TrackevalError(
        f"{folder}: has no {role}; looked for {listing(names, 8)}. {remedy}".strip()
    )


def find_corpus(folder: Path) -> Path:
    return find_file(folder, "corpus", ["corpus.jsonl", "corpus.tsv", "collection.tsv"])


def find_queries(folder: Path, split: str) -> Path:
    return find_file(folder, "queries", ["queries.jsonl", f"queries.{split}.tsv", "queries.tsv"])


def find_qrels(folder: Path, split: str, named: str | None) -> Path:
    if named:
        return Path(named)
    names = [f"qrels/{split}.tsv", f"qrels/{split}.txt", f"qrels.{split}.txt", f"qrels.{split}.tsv"]
    others = sorted(path.name.partition(".")[0] for path in folder.glob("qrels/*"))
    remedy = f"Set data.split to one of: {listing(others)}." if others else "Name it in data.qrels."
    return find_file(
        folder, f"judgments for the split {split!r}", [*names, "qrels.txt", "qrels.tsv"], remedy
    )


def read_passages(path: Path) -> Iterator[Passage]:
    """Stream JSON Lines or a table with an id, `text` and perhaps `title`; or id, tab, text."""
    _, first = next(read_lines(path), (0, ""))
    is_json = first.lstrip().startswith("{")
    for number, entry in json_objects(path, stream_lines(path)) if is_json else _entries(path):
        try:
            identifier = entry["_id"] if "_id" in entry else entry["id"]
            if identifier is None or not str(identifier).strip():
                raise KeyError("_id")
            text = entry["text"] if "text" in entry else entry["contents"]
            title = (entry.get("title") or "").strip()
            passage = Passage(str(identifier).strip(), title, (text or "").strip(), entry)
        except (KeyError, AttributeError):
            raise TrackevalError(
                f"{path}, line {number}: expected a JSON object with `_id` and `text`, or an id, "
                "a tab and a text. Fix the line."
            ) from None
        yield passage


def _entries(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    lines, (start, first) = partial(stream_lines, path), next(read_lines(path), (0, ""))
    found = find_header(lines(), (*_ID_HEADERS, *_TEXT_HEADERS))
    at_top = found.skip + 1 == start
    named = not any(map(found.names.isdisjoint, (_ID_HEADERS, _TEXT_HEADERS)))
    in_a_text = "\t" in first.strip() and found.delimiter != "\t"
    if (named or (at_top and "text" in found.names)) and not in_a_text:
        header, rows = read_rows(path, lines, found)
    else:
        header, rows = read_rows(path, lines, Header(0, "\t"), ["id", "text"])
    keys, names = [header_key(name) for name in header], [name.lower() for name in header]
    text = next((keys.index(key) for key in _TEXT_HEADERS if key in keys), 0)
    usual = _ID_HEADERS if text == 0 or keys[0] == "title" else ("id",)
    names[next((keys.index(key) for key in usual if key in keys), 0)], names[text] = "id", "text"
    return ((number, dict(zip(names, cells, strict=False))) for number, cells in rows)


def read_queries(path: Path, judged: Judgments) -> dict[str, Passage]:
    queries: dict[str, Passage] = {}
    for query in read_passages(path):
        if query.id in judged and queries.setdefault(query.id, query) != query:
            raise TrackevalError(f"{path}: has two queries with the id {query.id!r}. Remove one.")
    if absent := [name for name in judged if name not in queries]:
        refuse_respelled(path, absent, (q.id for q in read_passages(path) if q.id not in judged))
        raise TrackevalError(
            f"{path}: lacks {len(absent)} judged queries, such as {listing(absent, 3)}. "
            "Check that the queries and the judgments belong together."
        )
    return queries


def self_matches(count: int, queries: int) -> Remark:
    text = (
        f"{count} queries are in the corpus themselves, and find themselves first. Set "
        "data.ignore_identical_ids to true, or to false if that is meant."
    )
    return Doubt("self-matches", text) if count > SOME * queries else text


def refuse_respelled(path: Path, absent: Iterable[str], unjudged: Iterable[str]) -> None:
    """Refuse a file that has a judged id only with its accents in their other encoding."""
    accented = {composed(name) for name in absent if not name.isascii()}
    for name in unjudged if accented else ():
        if composed(name) in accented:
            raise TrackevalError(
                f"{path}: the id {name!r} differs from the judgments' only in the Unicode encoding "
                "of its accents. Ids are matched as written; save both files in one form, NFC."
            )


def read_qrels(path: Path) -> Judgments:
    """Read a table with BEIR's header, or lines of `query [0] document grade`, as TREC's are."""
    judged: Judgments = defaultdict(dict)
    for number, cells in _judgment_rows(path):
        grade = parse_number(cells[-1])
        if len(cells) not in (3, 4) or not grade.is_integer() or abs(grade) >= 1 << 31:
            raise TrackevalError(
                f"{path}, line {number}: expected a query, a document and a whole-number grade. "
                "Fix the line; a header must be query-id, corpus-id, score."
            )
        if judged[cells[0]].setdefault(cells[-2], int(grade)) != grade:
            raise TrackevalError(f"{path}, line {number}: judged before, differently. Remove one.")
    if not judged:
        raise TrackevalError(f"{path}: has no judgments. Check that it is the right file.")
    return dict(judged)


def _judgment_rows(path: Path) -> Iterator[tuple[int, Sequence[str]]]:
    head = header_key("".join(line for _, line in islice(read_lines(path), HEADER_WITHIN_LINES)))
    if not all(any(header_key(name) in head for name in names) for names in _QRELS.values()):
        return ((number, _fields(line, (3, 4))) for number, line in read_lines(path))
    table = read_table(path, [name for names in _QRELS.values() for name in names])
    columns = (
        table.filled(table.require(role, names, "Rename it.")) for role, names in _QRELS.items()
    )
    return zip(table.lines, zip(*columns, strict=True), strict=True)


def read_trec_run(path: Path) -> dict[str, dict[str, float]]:
    """Read `query Q0 document rank score tag`. As in trec_eval, only the scores give the order."""
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for number, line in read_lines(path):
        cells = _fields(line, (6,))
        if len(cells) != 6 or math.isnan(score := parse_number(cells[4])):
            raise TrackevalError(
                f"{path}, line {number}: expected `query Q0 document rank score tag`, with a "
                "finite score that has a decimal point. Fix the line."
            )
        if cells[2] in scores[cells[0]]:
            raise TrackevalError(f"{path}, line {number}: {cells[2]} is listed twice. Remove one.")
        scores[cells[0]][cells[2]] = score
    return dict(scores)


def _fields(line: str, counts: Collection[int]) -> list[str]:
    """Split a line of a TREC file: at tabs if that gives all fields, and else at any space."""
    cells, words = [cell.strip() for cell in line.strip().split("\t")], line.split()
    if len(words) == 4 and words[1] in ("0", "Q0"):  # Tabs and spaces mixed.
        return words
    return cells if len(cells) in counts and all(cells) else words
