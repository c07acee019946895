"""Embedding any number of queries or passages, in batches that fit the device's memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Notes, Predictor, Request
from trackeval.predict.runtime import is_out_of_memory


class Embedder:
    """Embeds texts through a predictor, with those of like length in one batch."""

    def __init__(self, predictor: Predictor, batch_size: int = 32) -> None:
        self.predictor, self._size = predictor, batch_size

    def queries(self, texts: Sequence[str], ids: Sequence[str], notes: Notes) -> Tensor:
        return self._embed([{"text": text} for text in texts], ids, notes)()

    def passages(self, passages: Sequence[Passage], notes: Notes) -> Tensor:
        return self.begin_passages(passages, notes)()

    def begin_passages(self, passages: Sequence[Passage], notes: Notes) -> Callable[[], Tensor]:
        """Set the device to work. The function that is returned waits for the embeddings."""
        ids = [each.id or repr(each.text[:40]) for each in passages]
        return self._embed([{"title": p.title, "text": p.text} for p in passages], ids, notes)

    def _embed(
        self, requests: Sequence[Request], ids: Sequence[str], notes: Notes
    ) -> Callable[[], Tensor]:
        predictor = self.predictor
        inputs = list(map(predictor.input_of, requests))
        order = sorted(range(len(inputs)), key=lambda row: -len(str(inputs[row])))
        begun, start = [], 0
        while start < len(order):
            rows = order[start : start + self._size]
            try:
                pending = predictor.start(
                    [predictor.preprocess(inputs[row]) for row in rows], notes
                )
            except Exception as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self._size = len(rows) // 2
                continue
            begun.append(([ids[row] for row in rows], pending.wait))
            start += len(rows)

        def wait() -> Tensor:
            pieces = []
            for own_ids, predictions in begun:
                predictor.runtime.require_finite(found := predictions(), own_ids)
                pieces.append(found["embedding"])
            return torch.cat(pieces)[torch.tensor(order).argsort()]

        return wait
