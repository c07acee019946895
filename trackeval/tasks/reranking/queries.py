"""Queries with their candidates and judgments, from a table or from a corpus and a TREC run."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trackeval.data.arrow_shards import ArrowShard
from trackeval.data.delimited import header_key
from trackeval.data.samples import ID_HEADERS
from trackeval.data.shard_files import find_shards
from trackeval.data.tables import DataTable
from trackeval.data.written_values import parse_list, parse_nested
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Remark
from trackeval.predict.text_files import read_lines
from trackeval.tasks.reranking.options import RerankingOptions
from trackeval.tasks.retrieval import corpora
from trackeval.tasks.retrieval.imported import in_trec_order, missing_queries

QUERY = ("query", "question", "anchor")
_POSITIVE = re.compile(r"pos(itive)?s?\d*")
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?\d*")
_REMEDY = "Give each row a `query`, and a text or a list of texts as `positive` and as `negative`."


@dataclass(frozen=True)
class Query:
    """A query with its candidates, and the grade of each judged document."""

    id: str
    text: str
    passages: dict[str, str]
    """Each candidate's text, by its id."""
    judged: dict[str, int]
    columns: dict[str, str]
    fault: str = ""
    """Why it cannot be scored, if so."""


@dataclass
class QuerySet:
    """The queries to score, and what the user is told of how they were read."""

    queries: list[Query]
    setting: ResolvedSetting
    warnings: list[Remark] = field(default_factory=list)


def has_candidates(source: Path) -> bool:
    """Whether data looks like this task's, by its files or by the names at the top of its table."""
    with suppress(TrackevalError, OSError):
        if shards := find_shards(source):
            names = ArrowShard(shards[0]).schema.names
        elif source.is_dir():
            return bool(corpora.find_corpus(source))
        else:
            _, line = next(read_lines(source), (0, ""))
            names = list(parse_nested(line) or re.split(r"[,;\t]", line.replace('"', "")))
        keys = [header_key(str(name)) for name in names]
        signs = (QUERY.__contains__, _POSITIVE.fullmatch, _NEGATIVE.fullmatch)
        return all(any(map(sign, keys)) for sign in signs)
    return False


def from_rows(table: DataTable) -> QuerySet:
    """Read a table's queries. The candidates get ids by which a tie counts against the positive."""
    header, identifier = table.require("query", QUERY, _REMEDY), table.find([*ID_HEADERS, "qid"])
    table.require_plain(header, "query")
    (pos, positives), (neg, negatives) = _texts(table, _POSITIVE), _texts(table, _NEGATIVE)
    roles = {identifier or "": "id", header: "query"}
    roles |= dict.fromkeys(pos, "relevant") | dict.fromkeys(neg, "irrelevant")
    ids = table.unique(identifier) if identifier else list(map(str, range(len(positives))))
    others, queries, both = table.others(roles), [], 0
    for row, text in enumerate(table.filled(header)):
        gold = {f"gold-{n}": each for n, each in enumerate(positives[row], 1)}
        rest = {f"negative-{n}": each for n, each in enumerate(negatives[row], 1)}
        rivals = {name: each for name, each in rest.items() if each not in positives[row]}
        both += len(rest) - len(rivals)
        lacking = "" if gold and rivals else "negative" if gold else "positive"
        fault = lacking and f"{table.where(row)}: has no {lacking} passage"
        columns = {name: cells[row] for name, cells in others.items()}
        queries.append(Query(ids[row], text, gold | rivals, dict.fromkeys(gold, 1), columns, fault))
    found = QuerySet(queries, table.columns_setting(roles, "the header"))
    if both:
        found.warnings.append(f"Left out {both} negative(s) that repeat a positive of their row.")
    return found


def _texts(table: DataTable, role: re.Pattern[str]) -> tuple[list[str], list[list[str]]]:
    """Return the columns of a role, such as `negative_1` and `negative_2`, and each row's texts."""
    if not (headers := [name for name in table.columns if role.fullmatch(header_key(name))]):
        raise TrackevalError(f"{table.path}: has only {listing(table.columns, 12)}. {_REMEDY}")
    rows: list[list[str]] = [[] for _ in table.lines]
    for header in headers:
        for row, cell in enumerate(table.columns[header]):
            value = table.lists[header][row] if header in table.lists else _list_or_text(cell)
            if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
                raise TrackevalError(f"{table.where(row)}: {header} is {cell:.60}. {_REMEDY}")
            rows[row] += filter(None, map(str.strip, value))
    return headers, rows


def _list_or_text(cell: str) -> object:
    """Read a cell as a list if it is one, as Python or NumPy writes it, and else as one text."""
    if re.match(r"""\s*\[\s*['"].*['"]\s*\]\s*$""", cell, re.S):
        return parse_list(cell)
    nested = parse_nested(cell)
    return [cell] if nested is None else nested


def from_corpus(folder: Path, run: Path, options: RerankingOptions) -> QuerySet:
    """Read every judged query with its candidates. As in `trec_eval -c`, one with none scores 0."""
    qrels = corpora.find_qrels(folder, options.split, options.qrels)
    judged, scores = corpora.read_qrels(qrels), corpora.read_trec_run(run)
    asked = corpora.read_queries(corpora.find_queries(folder, options.split), judged)
    warnings: list[Remark] = [*missing_queries(run, scores, qrels, judged)]
    candidates = {
        query: [
            name
            for name in in_trec_order(scores.get(query, {}))
            if not (options.ignore_identical_ids and name == query)
        ][: options.depth]
        for query in judged
    }
    texts = _passages(corpora.find_corpus(folder), run, set().union(*candidates.values()))
    itself = sum(q in candidates[q] and texts[q] == asked[q].text for q in judged)
    if itself and "ignore_identical_ids" not in options.model_fields_set:
        warnings.append(corpora.self_matches(itself, len(judged)))
    columns = corpora.other_columns([q.entry for q in asked.values()], ("_id", "id", "text"))
    queries = [
        Query(name, query.text, {each: texts[each] for each in candidates[name]}, judged[name], row)
        for (name, query), row in zip(asked.items(), columns, strict=True)
    ]
    most = f"up to {max(map(len, candidates.values()))} for each query"
    source = "data.depth" if options.depth else "data.candidates"
    return QuerySet(queries, ResolvedSetting("candidates", most, source), warnings)


def _passages(corpus: Path, run: Path, wanted: set[str]) -> dict[str, str]:
    """Read the wanted passages, each as its title, a space and its text, as in BEIR."""
    texts: dict[str, str] = {}
    for each in corpora.read_passages(corpus):
        if each.id in texts:
            raise TrackevalError(f"{corpus}: has the id {each.id!r} twice. Remove one.")
        if each.id in wanted:
            texts[each.id] = f"{each.title} {each.text}".strip()
    if absent := sorted(wanted - texts.keys()):
        raise TrackevalError(
            f"{corpus}: lacks {len(absent)} of the documents in {run}, such as "
            f"{listing(absent, 3)}. Name the corpus that was searched."
        )
    return texts
