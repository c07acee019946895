"""Retrieval over a whole corpus: one pass over the documents, then a step for each few queries."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample, in_batches
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.samples import seeded_sample
from trackeval.data.shards import Shard
from trackeval.data.texts import text_columns
from trackeval.errors import TrackevalError, listing
from trackeval.predict.doubts import TIED_QUERIES, Doubt, Remark
from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Pending, Predictions
from trackeval.tasks.retrieval import corpora
from trackeval.tasks.retrieval.corpus_pass import CorpusPass
from trackeval.tasks.retrieval.metrics import CUTOFF, judgments_text, ranking_columns
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.utils.credentials import mask
from trackeval.utils.files import replacing

TREC_RUN = "run.trec"
DEPTH = 1000
_EMPTY_FIRST = "The first document, {!r}, has no text. If that line is a title, remove it."


class FullCorpus(Dataset):
    """Judged queries, and the corpus that they search."""

    def __init__(self, settings: RetrievalOptions) -> None:
        folder = Path(settings.source)
        self._corpus = corpora.find_corpus(folder)
        qrels = corpora.find_qrels(folder, settings.split, settings.qrels)
        self._judged = corpora.read_qrels(qrels)
        queries = corpora.read_queries(corpora.find_queries(folder, settings.split), self._judged)
        self._texts = {name: query.text for name, query in queries.items()}
        columns = corpora.other_columns([q.entry for q in queries.values()], ("_id", "id", "text"))
        self._columns = dict(zip(queries, columns, strict=True))
        ids = list(self._judged)
        self._ids = [
            ids[row] for row in seeded_sample(ids, [""] * len(ids), settings.limit or len(ids))
        ]
        self._skip_itself = settings.ignore_identical_ids
        self._said_of_itself = "ignore_identical_ids" in settings.model_fields_set
        self._order = Fingerprint()
        self._digest, warnings = self._inspect_corpus()
        self.info = DataInfo(
            len(self._ids),
            {"kind": "retrieval"} | ({"ignore_identical_ids": True} if self._skip_itself else {}),
            partial=len(self._ids) < len(ids),
            columns=list(columns[0]),
            data={"context": str(self._digest), "documents": self._digest.count},
            warnings=warnings,
            model_inputs=len(self._ids) + self._digest.count,
        )

    def expect_metrics(self, names: Sequence[str]) -> None:
        cutoffs = (int(match[2] or match[3]) for match in map(CUTOFF.fullmatch, names) if match)
        self._depth = max([DEPTH, *cutoffs])
        self.info.manifest["depth"] = self._depth if self._depth < self._digest.count else None

    def requests(self, count: int) -> list[str]:
        return [self._texts[name] for name in self._ids[:count]]

    def first_pass(
        self, batch_size: int, scratch: Path | None, *, dry_run: bool = False
    ) -> CorpusPass:
        self._ids = self._ids[:batch_size] if dry_run else self._ids
        passages = itertools.islice(self._passages(), batch_size if dry_run else None)
        queries = {name: self._texts[name] for name in self._ids}
        depth = self._depth + 1 if self._skip_itself else self._depth
        self._pass = CorpusPass(
            self.predictor, batch_size, queries, passages, self._digest.count, depth, scratch
        )
        return self._pass

    def batches(self, batch_size: int, shard: Shard) -> Iterable[Any]:
        return shard.of(in_batches(range(len(self._ids)), batch_size))

    def fingerprint(self) -> Fingerprint:
        queries = ((n, self._texts[n], self._judged[n], self._columns[n]) for n in self._ids)
        return (
            Fingerprint().add_all(queries).add([str(self._digest), str(self._order), self._depth])
        )

    def read(self, part: range) -> Batch:
        rows = [
            {"id": name, "label_name": judgments_text(self._judged[name])}
            | text_columns(self._texts[name])
            | self._columns[name]
            for name in (self._ids[query] for query in part)
        ]
        return Batch(list(map(Sample, rows, part)))

    def start(self, batch: Batch) -> Pending:
        rankings = [self._ranking(query) for query in batch.inputs]
        batch.notes.update(
            TIED_QUERIES for r in rankings if len(r) > 1 and r[0][1] == r[:10][-1][1]
        )
        ids = [[name for name, _ in each] for each in rankings]
        return Pending(rankings, lambda: {"ids": ids})

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        return ranking_columns(predictions["ids"], [self._judged[name] for name in batch.ids])

    def write_files(self, folder: Path) -> None:
        with (
            replacing(folder / TREC_RUN) as temporary,
            temporary.open("w", encoding="utf-8") as file,
        ):
            file.writelines(map(mask, self._trec_lines()))

    def _trec_lines(self) -> Iterator[str]:
        for query, name in enumerate(self._ids):
            for rank, (document, score) in enumerate(self._ranking(query), 1):
                # Nine digits tell any two fp32 scores apart. Tabs keep ids with spaces whole.
                gap = "\t" if " " in name + document else " "
                yield gap.join([name, "Q0", document, str(rank), f"{score:.9g}", "trackeval\n"])

    def _ranking(self, query: int) -> list[tuple[str, float]]:
        itself = self._ids[query] if self._skip_itself else None
        return [each for each in self._pass.best.of(query) if each[0] != itself][: self._depth]

    def _passages(self) -> Iterator[Passage]:
        seen, order = corpora.CorpusDigest(), Fingerprint()
        for passage in corpora.read_passages(self._corpus):
            seen.add(passage)
            order.add(passage.id)
            yield passage
        if (str(seen), str(order)) != (str(self._digest), str(self._order)):
            raise TrackevalError(f"{self._corpus}: changed during the run. Evaluate again.")

    def _inspect_corpus(self) -> tuple[corpora.CorpusDigest, list[Remark]]:
        """Read the corpus once before encoding it, so that a bad line does not end a long run."""
        digest, itself = corpora.CorpusDigest(), 0
        relevant = {name for grades in self._judged.values() for name, g in grades.items() if g > 0}
        absent = set(relevant)
        for passage in corpora.read_passages(self._corpus):
            digest.add(passage)
            self._order.add(passage.id)
            absent.discard(passage.id)
            itself += self._texts.get(passage.id) == passage.text
        others = (p.id for p in corpora.read_passages(self._corpus) if p.id not in relevant)
        corpora.refuse_respelled(self._corpus, absent, others)
        if absent == relevant:
            raise TrackevalError(
                f"{self._corpus}: has none of the {len(relevant)} relevant documents. Check that "
                "the corpus and the judgments belong together."
            )
        warnings: list[Remark] = []
        if itself and not self._said_of_itself:
            warnings.append(corpora.self_matches(itself, len(self._texts)))
        first = next(corpora.read_passages(self._corpus))
        if not (first.title or first.text or first.id in relevant):
            warnings.append(_EMPTY_FIRST.format(first.id))
        if absent:
            names = listing(sorted(absent), 3)
            text = f"The corpus lacks {len(absent)} relevant document(s): {names}."
            doubt = Doubt("missing-data", f"{text} Check that it is whole, and of these judgments.")
            warnings.append(doubt if len(absent) > corpora.SOME * len(relevant) else text)
        return digest, warnings
