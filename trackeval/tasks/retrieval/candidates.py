"""Ranking each question's positive passage among a pool's candidates. A step is one pool."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample, in_batches
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.samples import seeded_sample
from trackeval.data.shards import Shard
from trackeval.errors import TrackevalError
from trackeval.predict.digests import content_hash
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Pending
from trackeval.tasks.retrieval.embedding import Embedder
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.tasks.retrieval.questions import Question, read_questions

_TIED = "{} positive passage(s) tied with another candidate; a tie counts against the positive."


class CandidatePools(Dataset):
    """DPR's questions, in pools whose passages are each other's negatives."""

    def __init__(self, settings: RetrievalOptions) -> None:
        self._path = Path(settings.source)
        everything = read_questions(self._path, settings.negatives, settings.hard_negatives)
        ids = [question.id for question in everything]
        kept = [
            everything[r] for r in seeded_sample(ids, [""] * len(ids), settings.limit or len(ids))
        ]
        if settings.order == "megatron":  # Its sampler's shuffle, in the first epoch.
            order = torch.randperm(len(kept), generator=torch.Generator().manual_seed(0))
            kept = [kept[row] for row in order.tolist()]
        self._pools = list(in_batches(kept, settings.pool))
        most = max(len(_candidates(pool)) for pool in self._pools)
        if most < 2:
            raise TrackevalError(
                f"{self._path}: has no negatives to rank against. Raise data.pool."
            )
        protocol = settings.model_dump(include={"pool", "negatives", "hard_negatives"})
        protocol |= settings.model_dump(include={"order"}, exclude_defaults=True)
        pools = f"pools of {settings.pool} question(s), up to {most} passages"
        self.info = DataInfo(
            len(kept),
            {"kind": "candidates", **protocol},
            partial=len(kept) < len(everything),
            columns=list(kept[0].columns),
            manifest={"candidates": most},
            settings=[ResolvedSetting("candidates", pools, "data.pool")],
            model_inputs=most * len(self._pools),
            whole_steps=True,
        )

    def first_pass(self, batch_size: int, scratch: Path | None, *, dry_run: bool = False) -> None:
        self._embedder = Embedder(self.predictor, batch_size)

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.predictor)

    def requests(self, count: int) -> list[str]:
        return [pool[0].text for pool in self._pools[:count]]

    def batches(self, batch_size: int, shard: Shard) -> Iterable[Any]:
        """Make each pool a step, so that the batch size never changes who competes with whom."""
        return shard.of(self._pools)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint().add_all(
            (q.id, q.text, q.columns, [(p.title, p.text) for p in _candidates([q])])
            for pool in self._pools
            for q in pool
        )

    def read(self, part: list[Question]) -> Batch:
        batch, pool = Batch(), _candidates(part)
        context = content_hash(json.dumps(sorted((p.title, p.text) for p in pool)).encode())
        for question in part:
            if (positive := question.positive) is None:
                reason = f"{self._path}, question {question.id}: has no positive passage"
                batch.unreadable.append({"id": question.id, "reason": reason})
                continue
            content = json.dumps([question.text, positive.title, positive.text, context])
            row = {"id": question.id, "label_name": _label(positive), "text": question.text}
            row |= {"hash": content_hash(content.encode()), **question.columns}
            batch.samples.append(Sample(row, question))
        return batch

    def start(self, batch: Batch) -> Pending:
        questions, pool = batch.inputs, _candidates(batch.inputs)
        distinct = {passage: place for place, passage in enumerate(dict.fromkeys(pool))}
        passages = self._embedder.passages(list(distinct), batch.notes).double()
        texts = [each.text for each in questions]
        queries = self._embedder.queries(texts, batch.ids, batch.notes).double()
        # Rounded to fp32, so that equal vectors tie whatever order their sums were taken in.
        scores = (queries @ passages.T * getattr(self.predictor, "scale", 1.0)).float().double()
        own = torch.tensor([distinct[each.positive] for each in questions])[:, None]
        # A second copy of a question's own positive is no rival to it.
        copies = torch.bincount(torch.tensor([distinct[each] for each in pool]))
        counts = copies.repeat(len(questions), 1).scatter(1, own, 1)
        positive = scores.gather(1, own)
        batch.notes.update(_TIED for tied in (scores == positive).sum(1) > 1 if tied)
        names = [_label(passage) for passage in distinct]
        columns = {
            "rank": (counts * (scores >= positive)).sum(1).numpy(),
            "loss": ((scores + counts.double().log()).logsumexp(1) - positive[:, 0]).numpy(),
            "candidates": counts.sum(1).numpy(),
            "top": [names[place] for place in scores.argmax(1).tolist()],
        }
        return Pending(scores, lambda: columns)


def _candidates(pool: Iterable[Question]) -> list[Passage]:
    return [each for q in pool if q.positive for each in (q.positive, *q.negatives)]


def _label(passage: Passage) -> str:
    return f"{passage.title}: {passage.text}".removeprefix(": ")[:100]
