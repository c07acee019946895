"""A task's private metrics, for what no run shows: weights, per-query values and simulations."""

from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records
from trackeval.tasks import scoring_for


def scoring(kind, **fields):
    model, data = {"name": "", "source": ""}, {"source": ""}
    common = {"name": "", "task": kind, "model": model, "data": data, "protocol": {"kind": kind}}
    return scoring_for(Manifest(**common, **fields))


def classification(classes):
    return scoring("classification", classes=list(classes))


def columns_of(run):
    """A run's records as a metric takes them."""
    return Records(run.records())
