"""Exact nearest-neighbour search over a corpus that arrives in chunks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.predict.runtime import Runtime

_QUERY_BLOCK = 1024
_LOW_BITS = (1 << 32) - 1


class BestDocuments:
    """Each query's best documents so far, in trec_eval's order: by score, then by id, descending.

    Only the latest chunk and the documents that are among some query's best are remembered, so
    memory does not grow with the corpus. Those are learnt one chunk late, so no chunk waits.
    """

    def __init__(self, queries: Tensor, depth: int) -> None:
        self._runtime = Runtime(queries.device)  # In fp32, whatever the model's precision.
        self._queries, self._depth = queries, depth
        scores = queries.new_empty(len(queries), 0)
        self._keep([], scores, scores.long())

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> "BestDocuments":
        """Rebuild the search from the `state` of an earlier one."""
        best = cls(state["_queries"], state["_depth"])
        best._keep(state["_ids"], state["_scores"], state["_places"])
        return best

    def state(self) -> dict[str, Any]:
        """Return what `restored` needs, on the host. This waits for the device."""
        names = ("_queries", "_depth", "_ids", "_scores", "_places")
        return self._runtime.fetch({name: getattr(self, name) for name in names})()

    def add(self, ids: Sequence[str], vectors: Tensor) -> None:
        """Search a chunk of documents, whose vectors are on the host."""
        kept = self._fetch_kept()["is_kept"].nonzero()[:, 0]
        known = [*(self._ids[place] for place in kept.tolist()), *ids]
        order = sorted(range(len(known)), key=known.__getitem__)
        ranked = [known[position] for position in order]
        if twin := next((a for a, b in pairwise(ranked) if a == b), None):
            raise TrackevalError(f"The corpus has two documents with the id {twin!r}. Remove one.")
        ranks, of_old = torch.tensor(order).argsort(), kept.new_zeros(len(self._ids))
        of_old[kept] = ranks[: len(kept)]
        given = self._runtime.move([vectors, of_old, ranks[len(kept) :]])
        blocks = [
            self._runtime.call(self._merge, slice(start, start + _QUERY_BLOCK), *given)
            for start in range(0, len(self._queries), _QUERY_BLOCK)
        ]
        self._keep(ranked, *(torch.cat(parts) for parts in zip(*blocks, strict=True)))

    def of(self, query: int) -> list[tuple[str, float]]:
        ids = (self._ids[place] for place in self._places[query].tolist())
        return list(zip(ids, self._scores[query].tolist(), strict=True))

    def _keep(self, ids: list[str], scores: Tensor, places: Tensor) -> None:
        """Store each query's scores and places in `ids`, and start to fetch which ids are used."""
        self._ids, self._scores, self._places = ids, scores, places
        is_kept = places.new_zeros(len(ids), dtype=torch.bool).index_fill_(0, places.flatten(), 1)
        self._fetch_kept = self._runtime.fetch({"is_kept": is_kept})

    def _merge(
        self, rows: slice, vectors: Tensor, of_old: Tensor, of_new: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return some queries' best. `of_old` and `of_new` give the documents' new places."""
        fresh = self._queries[rows] @ vectors.T + 0.0  # Adding zero makes -0.0 equal to 0.0.
        scores = torch.cat([self._scores[rows], fresh], dim=1)
        places = torch.cat([of_old[self._places[rows]], of_new.expand(len(fresh), -1)], dim=1)
        # One integer that sorts as (score, id): the float's bits, made monotonic, above the id's.
        bits = scores.view(torch.int32).long()
        keys = (torch.where(bits < 0, bits ^ (_LOW_BITS >> 1), bits) << 32) | places
        best = keys.topk(min(self._depth, keys.shape[1]), dim=1).indices
        return scores.gather(1, best), places.gather(1, best)
