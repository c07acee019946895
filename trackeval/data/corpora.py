"""Retrieval sets: a corpus that is only ever streamed, its queries, and their judgments."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trackeval.errors import TrackevalError, listing
from trackeval.support.files import read_lines

Judgments = dict[str, dict[str, int]]
"""The grade of each judged document, for each query."""


@dataclass(frozen=True)
class Passage:
    id: str
    title: str
    text: str


class CorpusDigest:
    """A sum of hashes, so that it needs neither the documents' order nor memory for them."""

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


def find_qrels(folder: Path, split: str) -> Path:
    names = [f"qrels/{split}.tsv", f"qrels/{split}.txt", f"qrels.{split}.txt", f"qrels.{split}.tsv"]
    others = sorted(path.name.partition(".")[0] for path in folder.glob("qrels/*"))
    remedy = f"Set data.split to one of: {listing(others)}." if others else "Name it in data.qrels."
    return find_file(
        folder, f"judgments for the split {split!r}", [*names, "qrels.txt", "qrels.tsv"], remedy
    )


def read_passages(path: Path) -> Iterator[Passage]:
    """Read JSON lines with `_id`, `text` and perhaps `title`, or lines of id, tab, text."""
    order, first = ["id", "text"], True
    for number, line in read_lines(path):
        try:
            if line.lstrip().startswith("{"):
                entry = json.loads(line)
            else:
                cells = line.split("\t")
                if first and "text" in (names := [cell.strip().lower() for cell in cells]):
                    order, first = ["id", *names[1:]], False
                    continue
                entry = dict(zip(order, cells, strict=True))
            identifier = str(entry["_id"] if "_id" in entry else entry["id"]).strip()
            text = entry["text"] if "text" in entry else entry["contents"]
            passage = Passage(identifier, (entry.get("title") or "").strip(), (text or "").strip())
        except (ValueError, KeyError, AttributeError, RecursionError):
            raise TrackevalError(
                f"{path}, line {number}: expected a JSON object with `_id` and `text`, or an id, "
                "a tab and a text. Mend the line."
            ) from None
        first = False
        yield passage


def read_queries(path: Path, judged: Judgments) -> dict[str, str]:
    queries: dict[str, str] = {}
    for query in read_passages(path):
        if query.id in judged and queries.setdefault(query.id, query.text) != query.text:
            raise TrackevalError(f"{path}: has two queries with the id {query.id!r}. Remove one.")
    if absent := [name for name in judged if name not in queries]:
        raise TrackevalError(
            f"{path}: lacks {len(absent)} judged queries, such as {listing(absent, 3)}. "
            "Check that the queries and the judgments belong together."
        )
    return queries


def read_qrels(path: Path) -> Judgments:
    """Read TREC's `query 0 document grade`, or BEIR's `query document grade` under a header."""
    judged: Judgments = defaultdict(dict)
    for number, line in read_lines(path):
        delimiter = next((mark for mark in "\t;," if line.count(mark) in (2, 3)), None)
        cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
        grade = _number(cells[-1])
        if not any(cells) or (not judged and grade is None):
            continue  # An empty row, the header, or a title above it.
        if len(cells) not in (3, 4) or grade is None or not grade.is_integer():
            raise TrackevalError(
                f"{path}, line {number}: expected a query, a document and a whole-number grade. "
                "Mend the line."
            )
        if judged[cells[0]].setdefault(cells[-2], int(grade)) != grade:
            raise TrackevalError(f"{path}, line {number}: judged before, differently. Remove one.")
    if not judged:
        raise TrackevalError(f"{path}: has no judgments. Check that it is the right file.")
    return dict(judged)


def read_trec_run(path: Path) -> dict[str, dict[str, float]]:
    """Read `query Q0 document rank score tag`. As in trec_eval, only the scores give the order."""
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for number, line in read_lines(path):
        cells = line.split("\t") if line.count("\t") == 5 else line.split()
        if len(cells) != 6 or (score := _number(cells[4])) is None:
            raise TrackevalError(
                f"{path}, line {number}: expected `query Q0 document rank score tag`, with a "
                "finite score. Mend the line."
            )
        if cells[2] in scores[cells[0]]:
            raise TrackevalError(f"{path}, line {number}: {cells[2]} is listed twice. Remove one.")
        scores[cells[0]][cells[2]] = score
    return dict(scores)


def _number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None
