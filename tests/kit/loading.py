"""The private loader, for what no run shows: lazy loads, and each process's share of weights."""

from pathlib import Path

from trackeval.config.pipeline import Load
from trackeval.loading.model import load_model
from trackeval.predict.weights.state_dicts import weights_digest

__all__ = ["load_directly", "weights_digest"]


def load_directly(path, head=None, card=None, *, lazy=False, digest=True, **settings):
    path = Path(path)
    given = Load(checkpoint=path.name, **settings)
    return load_model(path, given, head, card, lazy=lazy, digest=digest)
