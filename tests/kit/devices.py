"""A stand-in for a GPU: fake tensors, on which whatever would wait for a device is an error."""

from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from trackeval.engine.scorer import Scorer
from trackeval.predict.runtime import Runtime
from trackeval.recipes.job_model import JobRuntime
from trackeval.tasks.retrieval.corpus_pass import CorpusPass


@contextmanager
def _without_values():
    """All that goes to the device loses its values, as does all that is computed from it."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def faking(method):
        return lambda *given: tree_map_only(torch.Tensor, mode.from_tensor, method(*given))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("move", "stack"):
            patch.setattr(Runtime, name, faking(getattr(Runtime, name)))
        patch.setattr(JobRuntime, "fetch", lambda _, columns: list(_fakes(columns, mode)))
        yield


def _fakes(columns, mode):
    leaves = torch.utils._pytree.tree_leaves(dict(columns))
    assert any(mode.is_our_fake(each) for each in leaves), "nothing came from the device"
    return leaves


def rehearse_batches(monkeypatch):
    """Start each batch on fake tensors first, and collect it late as on a GPU.

    Returns a list that gets an entry for each such batch.
    """
    rehearsed, start, begin = [], Scorer._start, CorpusPass.begin

    def start_twice(scorer, batch):
        if "corpus" not in rehearsed:  # After a corpus pass, the steps need no model.
            with _without_values():
                scorer._data.start(batch)
            rehearsed.append("step")
        return start(scorer, batch)

    def begin_twice(corpus, part):
        with _without_values():
            begin(corpus, part)
        rehearsed.append("corpus")
        return begin(corpus, part)

    monkeypatch.setattr(Scorer, "_start", start_twice)
    monkeypatch.setattr(CorpusPass, "begin", begin_twice)
    monkeypatch.setattr(JobRuntime, "lag", 1)
    return rehearsed
