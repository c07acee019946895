"""One pass over a corpus: the processes encode its documents, and rank 0 keeps the best."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from trackeval.data.dataset import in_batches
from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Predictor
from trackeval.runs.records import PART_SECONDS
from trackeval.tasks.retrieval.embedding import Embedder
from trackeval.tasks.retrieval.search import BestDocuments
from trackeval.utils.credentials import credentials_in
from trackeval.utils.files import replacing

_WINDOW = 4096  # So many documents are sorted by length, which saves padding.
_CHUNK = 1024
_STATE = "corpus.pt"

_Embedded = tuple[list[str], Tensor, Counter[str]]


class CorpusPass:
    """Embeds and searches a corpus as a `FirstPass`, and saves its state every few seconds."""

    name, unit = "corpus", "documents"

    def __init__(
        self,
        predictor: Predictor,
        batch_size: int,
        queries: Mapping[str, str],
        passages: Iterable[Passage],
        total: int,
        depth: int,
        scratch: Path | None,
    ) -> None:
        self._embedder, self._size = Embedder(predictor, batch_size), batch_size
        self._queries, self._passages, self._depth = queries, passages, depth
        self._device, self._file = predictor.runtime.device, scratch and scratch / _STATE
        self._waiting: list[_Embedded] = []
        self._parts = self._documents = 0
        self._due = time.monotonic() + PART_SECONDS
        self.total, self.done, self.notes = total, 0, Counter[str]()
        self.best: BestDocuments

    def restore(self) -> int | None:
        if not self._file or not self._file.is_file():
            return None
        try:
            state = torch.load(self._file, self._device, weights_only=True)
        except Exception:  # A damaged file only costs the time to do its work again.
            return None
        self._parts, self._documents, notes, best = state
        self.done, self.notes = self._documents, Counter(notes)
        self.best = BestDocuments.restored(best)
        return int(self._parts)

    def start(self) -> None:
        texts, ids = list(self._queries.values()), list(self._queries)
        vectors = self._embedder.queries(texts, ids, self.notes)
        self.best = BestDocuments(vectors.to(self._device), self._depth)

    def parts(self) -> Iterator[list[Passage]]:
        stream = iter(self._passages)
        while window := list(islice(stream, _WINDOW)):
            window.sort(key=lambda passage: -len(passage.title) - len(passage.text))
            yield from map(list, in_batches(window, self._size))

    def begin(self, part: list[Passage]) -> Callable[[], _Embedded]:
        vectors = self._embedder.begin_passages(part, notes := Counter[str]())
        return lambda: ([passage.id for passage in part], vectors(), notes)

    def collect(self, results: list[_Embedded]) -> None:
        self._waiting += results
        self.done += sum(len(ids) for ids, _, _ in results)
        saving = time.monotonic() >= self._due or not results
        if saving or self.done - self._documents >= _CHUNK:
            self._search()
        if saving:
            self._save()

    def _search(self) -> None:
        if self._waiting:
            ids, vectors, notes = zip(*self._waiting, strict=True)
            flat = [name for part in ids for name in part]
            if credentials_in("\n".join(flat)):
                self._file = None  # Such ids are never stored, so a resumed run embeds them again.
            self.best.add(flat, torch.cat(vectors))
            self._parts, self._documents = self._parts + len(ids), self._documents + len(flat)
            self.notes, self._waiting = sum(notes, self.notes), []

    def _save(self) -> None:
        if self._file:
            state = (self._parts, self._documents, dict(self.notes), self.best.state())
            with replacing(self._file) as temporary, temporary.open("wb") as file:
                torch.save(state, file)
        self._due = time.monotonic() + PART_SECONDS
