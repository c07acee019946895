"""A sample is a query, and the model gets it with each of its candidates in turn."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample, in_batches
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import seeded_sample
from trackeval.data.schema import DataSchema, OpenedData
from trackeval.data.shard_files import find_shards
from trackeval.data.shards import Shard, random_order
from trackeval.data.tables import read_table
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.digests import content_hash
from trackeval.predict.doubts import TIED_QUERIES
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Pending, Predictions, Predictor
from trackeval.predict.tokenizers import padded_batch
from trackeval.tasks.reranking.options import RerankingOptions
from trackeval.tasks.reranking.queries import QUERY, Query, QuerySet, from_corpus, from_rows
from trackeval.tasks.reranking.scoring import KIND
from trackeval.tasks.retrieval.imported import in_trec_order
from trackeval.tasks.retrieval.metrics import judgments_text, ranking_columns

_PAIRS_IN_A_STEP = 512  # The predictor sorts them by length into smaller batches.
_OF_A_CORPUS = {"candidates", "depth", "split", "qrels", "ignore_identical_ids"}


def open_data(options: RerankingOptions, items: Items | None) -> OpenedData:
    data = RerankedQueries(_read(options, items), options, bool(items and items.partial))

    @contextmanager
    def trial(predictor: Predictor) -> Iterator[list[Any]]:
        with blamed_on("Running the model on a query and a passage", "Check `task`."):
            yield list(map(predictor.preprocess, padded_batch(data.requests(8))))

    return OpenedData(DataSchema("texts", trial), data.read_for)


def _read(options: RerankingOptions, items: Items | None) -> QuerySet:
    source, fields = Path(options.source), ("query", "positive", "negative")
    if not items and source.is_dir() and not find_shards(source):
        if options.candidates is None:
            raise UsageError(
                f"{source} is a corpus, so name the first stage's TREC run in data.candidates. A "
                "run of task=retrieval leaves one in its folder, as run.trec."
            )
        return from_corpus(source, Path(options.candidates), options)
    if unused := options.model_dump(include=_OF_A_CORPUS, exclude_defaults=True):
        raise UsageError(f"data.{min(unused)} is for a corpus's folder, not a table. Remove it.")
    return from_rows(table_of(items, fields) if items else read_table(source, [*QUERY, *fields]))


class RerankedQueries(Dataset):
    """Queries to rerank. Each record has a query's candidates and their scores, best first."""

    can_shuffle = True

    def __init__(self, found: QuerySet, options: RerankingOptions, partial: bool) -> None:
        ids = [query.id for query in found.queries]
        rows = seeded_sample(ids, [""] * len(ids), options.limit or len(ids))
        self._queries = [found.queries[row] for row in rows]
        if not (pairs := sum(len(query.passages) for query in self._queries)):
            raise TrackevalError(f"{options.source}: no query has a candidate. Check the data.")
        protocol = options.model_dump(include={"ignore_identical_ids"}, exclude_defaults=True)
        self.info = DataInfo(
            len(rows),
            {"kind": KIND, **protocol},
            batch_size=max(1, min(64, _PAIRS_IN_A_STEP * len(rows) // pairs)),
            partial=partial or len(rows) < len(ids),
            columns=list(self._queries[0].columns),
            settings=[found.setting],
            warnings=found.warnings,
            model_inputs=pairs,
        )

    def batches(self, batch_size: int, shard: Shard) -> Iterable[Any]:
        count = len(self._queries)
        order = random_order(count) if self.shuffled else range(count)
        return shard.of(in_batches(order, batch_size))

    def fingerprint(self) -> Fingerprint:
        return Fingerprint().add_all(map(_row, self._queries))

    def requests(self, count: int) -> list[tuple[str, str]]:
        pairs = ((q.text, text) for q in self._queries for text in islice(q.passages.values(), 4))
        return list(islice(pairs, count))

    def read(self, part: Sequence[int]) -> Batch:
        queries = [self._queries[row] for row in part]
        unreadable = [{"id": query.id, "reason": query.fault} for query in queries if query.fault]
        return Batch([Sample(_row(q), q) for q in queries if not q.fault], unreadable)

    def start(self, batch: Batch) -> Pending:
        """Score each distinct pair once, so that equal texts tie whatever their padding."""
        pairs = dict.fromkeys((q.text, text) for q in batch.inputs for text in q.passages.values())
        pending = self.predictor.start(list(pairs), batch.notes) if pairs else None

        def by_query() -> Predictions:
            # In single precision, as trec_eval compares them.
            scores = pending.wait()["score"].float() if pending else torch.empty(0)
            place = {pair: number for number, pair in enumerate(pairs)}
            rows = ([place[q.text, text] for text in q.passages.values()] for q in batch.inputs)
            return {"scores": [scores[each] for each in rows]}

        return Pending(pending and pending.raw, by_query)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        rankings, scores, first, relevant = [], [], [], []
        for query, found in zip(batch.inputs, predictions["scores"], strict=True):
            by_id = dict(zip(query.passages, found.tolist(), strict=True))
            rankings.append(ranking := in_trec_order(by_id))
            scores.append([by_id[name] for name in ranking])
            first.append(query.passages[ranking[0]] if ranking else "")
            hits = (query.passages[name] for name in ranking if query.judged.get(name, 0) > 0)
            relevant.append(next(hits, ""))
        batch.notes.update(TIED_QUERIES for s in scores if len(s) > 1 and s[0] == s[:10][-1])
        return ranking_columns(rankings, [query.judged for query in batch.inputs]) | {
            "documents": pa.array(rankings, pa.list_(pa.string())),
            "scores": pa.array(scores, pa.list_(pa.float32())),
            "first_passage": first,
            "relevant_passage": relevant,
        }


def _row(query: Query) -> dict[str, Any]:
    """Start a query's record. Its hash covers the candidates, so only like first stages compare."""
    content = json.dumps([query.text, sorted(query.passages.items())]).encode()
    row = {"id": query.id, "label_name": judgments_text(query.judged), "text": query.text}
    return row | {"hash": content_hash(content)} | query.columns
