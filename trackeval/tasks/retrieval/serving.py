"""An encoder's embeddings as they are served, and checked against a run's records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.predict.passages import Passage
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.encoder import Encoder
from trackeval.tasks.retrieval import corpora
from trackeval.tasks.retrieval.candidates import CandidatePools
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.utils.credentials import MASK, mask
from trackeval.utils.secrets import expand_known

_QUERIES = 4


def answer(
    encoder: Encoder, card: ModelCard, rows: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    by_kind: dict[str, dict[int, Any]] = {"query": {}, "passage": {}}
    for number, row in enumerate(rows):
        kind = row.get("kind", "passage" if "title" in row else "query")
        if kind not in by_kind:
            raise UsageError(f"Input {row['id']}: its kind is {kind!r}. Write query or passage.")
        passage = Passage(row["id"], row.get("title", ""), row["text"])
        by_kind[kind][number] = passage if kind == "passage" else row["text"]
    vectors: dict[int, list[float]] = {}
    for inputs in filter(None, by_kind.values()):
        embedded = encoder.predict(list(inputs.values())).columns["embedding"]
        vectors |= zip(inputs, embedded.tolist(), strict=True)
    return [{"embedding": vectors[number]} for number in range(len(rows))]


def reproduce(encoder: Encoder, card: ModelCard, run: StoredRun, tolerance: float) -> Reproduction:
    source = Path(expand_known(run.manifest.data.source))
    if run.manifest.kind == "candidates":
        return _first_pool(encoder, run, source, tolerance)
    return _best_documents(encoder, run, source, tolerance)


def _first_pool(encoder: Encoder, run: StoredRun, source: Path, tolerance: float) -> Reproduction:
    """Each question must have the loss that it had among the same candidates."""
    stored, found = run.manifest.pipeline["data"], Reproduction()
    keys = ("limit", "pool", "order", "negatives", "hard_negatives")
    given = {name: stored[name] for name in keys if name in stored}
    try:
        pools = CandidatePools(RetrievalOptions(source=str(source), **given), encoder)
    except (TrackevalError, OSError):
        return found
    batch = pools.first_batch()
    table = run.records()
    recorded = dict(zip(table["hash"].to_pylist(), table["loss"].to_pylist(), strict=True))
    losses = pools.predict(encoder, batch).columns["loss"] if batch.rows else []
    for row, loss in zip(batch.rows, losses, strict=True):
        if (then := recorded.get(row["hash"])) is not None:
            found.samples += 1
            if not abs(loss - then) <= tolerance * max(1, then):
                found.differences.append(
                    f"question {row['id']} has the loss {loss:.4f}, but the run has {then:.4f}"
                )
    return found


def _best_documents(
    encoder: Encoder, run: StoredRun, source: Path, tolerance: float
) -> Reproduction:
    """Each query's best documents must come in the order that they had."""
    records, found = run.records().slice(0, _QUERIES).to_pylist(), Reproduction()
    records = [record for record in records if MASK not in record["text"]]
    wanted = {name for record in records for name in record["top"]}
    digest, passages = corpora.CorpusDigest(), {}
    try:
        for passage in corpora.read_passages(corpora.find_corpus(source)):
            digest.add(passage)
            if (name := mask(passage.id)) in wanted:
                passages[name] = passage
    except (TrackevalError, OSError):
        return found
    for record in records if str(digest) == run.manifest.data.context else ():
        query = encoder.predict([record["text"]]).columns["embedding"][0]
        best = encoder.predict([passages[name] for name in record["top"]]).columns["embedding"]
        scores = best @ query
        found.samples += 1
        if (scores.diff() > tolerance * scores.abs().max()).any():
            found.differences.append(f"query {record['id']} has its documents in another order")
    return found
