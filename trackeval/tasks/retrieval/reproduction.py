"""Checking a loaded encoder against a run's records."""

from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.predictor import Notes, Predictor
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction
from trackeval.tasks.retrieval import corpora
from trackeval.tasks.retrieval.candidates import CandidatePools
from trackeval.tasks.retrieval.embedding import Embedder
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.utils.credentials import MASK, mask
from trackeval.utils.secrets import expand_known

_QUERIES = 4


def reproduce(encoder: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
    source = Path(expand_known(run.manifest.data.source))
    if run.manifest.kind == "candidates":
        return _first_pool(encoder, run, source, tolerance)
    return _best_documents(encoder, run, source, tolerance)


def _first_pool(encoder: Predictor, run: StoredRun, source: Path, tolerance: float) -> Reproduction:
    """Check that the first pool's questions have the losses that they had in the run."""
    stored, found = run.manifest.pipeline["data"], Reproduction()
    keys = ("limit", "pool", "order", "negatives", "hard_negatives")
    given = {name: stored[name] for name in keys if name in stored}
    try:
        pools = CandidatePools(RetrievalOptions(source=str(source), **given)).read_for(encoder)
    except (TrackevalError, OSError):
        return found
    batch = pools.first_batch()
    table = run.records()
    recorded = dict(zip(table["hash"].to_pylist(), table["loss"].to_pylist(), strict=True))
    losses = pools.start(batch).wait()["loss"] if batch.rows else []
    for row, loss in zip(batch.rows, losses, strict=True):
        if (then := recorded.get(row["hash"])) is not None:
            found.compare(f"question {row['id']}'s loss", loss, then, tolerance)
    return found


def _best_documents(
    encoder: Predictor, run: StoredRun, source: Path, tolerance: float
) -> Reproduction:
    """Check that a few queries rank their best documents as they did in the run."""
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
        embedder, best = Embedder(encoder), [passages[name] for name in record["top"]]
        (query,) = embedder.queries([record["text"]], [record["id"]], Notes())
        scores = embedder.passages(best, Notes()) @ query
        found.samples += 1
        if (scores.diff() > tolerance * scores.abs().max()).any():
            found.differences.append(f"query {record['id']} has its documents in another order")
    return found
