"""Exact nearest-neighbour search over a corpus that arrives in chunks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError

_QUERY_BLOCK = 1024
_LOW_BITS = (1 << 32) - 1


class BestDocuments:
    """Each query's best documents so far, in trec_eval's order: by score, then by id, descending.

    Only documents that are among some query's best are remembered, so memory depends on the
    queries and the depth, and not on the corpus.
    """

    def __init__(self, queries: Tensor, depth: int) -> None:
        self._queries, self._depth = queries, depth
        self._ids: list[str] = []
        self._scores = queries.new_empty(len(queries), 0)
        self._places = queries.new_empty(len(queries), 0, dtype=torch.long)

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> "BestDocuments":
        """Rebuild the search from the `vars()` of an earlier one."""
        best = cls(state["_queries"], state["_depth"])
        vars(best).update(state)
        return best

    def add(self, ids: Sequence[str], vectors: Tensor) -> None:
        known = [*self._ids, *ids]
        order = sorted(range(len(known)), key=known.__getitem__)
        ranked = [known[position] for position in order]
        if twin := next((a for a, b in pairwise(ranked) if a == b), None):
            raise TrackevalError(f"The corpus has two documents with the id {twin!r}. Remove one.")
        place = torch.tensor(order, device=vectors.device).argsort()
        blocks = [
            self._merge(slice(start, start + _QUERY_BLOCK), vectors, place)
            for start in range(0, len(self._queries), _QUERY_BLOCK)
        ]
        self._scores, places = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        kept, self._places = torch.unique(places, return_inverse=True)
        self._ids = [ranked[position] for position in kept.tolist()]

    def of(self, query: int) -> list[tuple[str, float]]:
        ids = (self._ids[place] for place in self._places[query].tolist())
        return list(zip(ids, self._scores[query].tolist(), strict=True))

    def _merge(self, rows: slice, vectors: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        fresh = self._queries[rows] @ vectors.T + 0.0  # Adding zero makes -0.0 equal to 0.0.
        scores = torch.cat([self._scores[rows], fresh], dim=1)
        new_places = place[len(self._ids) :].expand(len(fresh), -1)
        places = torch.cat([place[self._places[rows]], new_places], dim=1)
        # One integer that sorts as (score, id): the float's bits, made monotonic, above the id's.
        bits = scores.view(torch.int32).long()
        keys = (torch.where(bits < 0, bits ^ (_LOW_BITS >> 1), bits) << 32) | places
        best = keys.topk(min(self._depth, keys.shape[1]), dim=1).indices
        return scores.gather(1, best), places.gather(1, best)
