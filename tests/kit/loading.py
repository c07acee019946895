"""The private loaders, for what no run shows: lazy loads, shares of weights and stored code."""

from pathlib import Path

from trackeval.config.pipeline import Load
from trackeval.loading import archives
from trackeval.loading.formats.detect import read_checkpoint
from trackeval.loading.formats.discovery import find_checkpoints, is_finished
from trackeval.loading.model import load_model
from trackeval.predict.building.meta_init import values_of
from trackeval.predict.card import ModelCard
from trackeval.predict.snapshot import Snapshot
from trackeval.predict.weights import spans
from trackeval.predict.weights.lazy_tensor import read
from trackeval.predict.weights.single_file import Reading, read_file
from trackeval.predict.weights.state_dicts import weights_digest
from trackeval.predict.weights.unpickle import load_inert
from trackeval.promotion.requirements import installable
from trackeval.usercode.importing import load_object

__all__ = [
    "ModelCard",
    "Reading",
    "Snapshot",
    "archives",
    "find_checkpoints",
    "installable",
    "is_finished",
    "load_directly",
    "load_inert",
    "load_object",
    "read",
    "read_checkpoint",
    "read_file",
    "spans",
    "values_of",
    "weights_digest",
]


def load_directly(path, head=None, card=None, *, lazy=False, digest=True, **settings):
    path = Path(path)
    given = Load(checkpoint=path.name, **settings)
    return load_model(path, given, head, card, lazy=lazy, digest=digest)
