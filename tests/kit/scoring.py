"""Private metrics and statistics, for what no run shows: weights, properties and simulations."""

from trackeval.gating.leaderboard import leaderboard
from trackeval.gating.pairing import pair
from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records
from trackeval.runs.suite import StoredSuite
from trackeval.stats.intervals import interval
from trackeval.stats.paired import paired_difference, tango
from trackeval.stats.sampling import Sampling
from trackeval.stats.sequential import MeanBelow
from trackeval.stats.thresholds import fit
from trackeval.tasks import scoring_for
from trackeval.tasks.retrieval.search import BestDocuments

__all__ = [
    "BestDocuments",
    "MeanBelow",
    "Sampling",
    "StoredSuite",
    "classification",
    "columns_of",
    "fit",
    "interval",
    "leaderboard",
    "pair",
    "paired_difference",
    "scoring",
    "tango",
]


def scoring(kind, **fields):
    model, data = {"name": "", "source": ""}, {"source": ""}
    common = {"name": "", "task": kind, "model": model, "data": data, "protocol": {"kind": kind}}
    return scoring_for(Manifest(**common, **fields))


def classification(classes):
    return scoring("classification", classes=list(classes))


def columns_of(run):
    """A run's records as a metric takes them."""
    return Records(run.records())
