"""A task's scoring without a run, for tests of statistics on many made-up records."""

from trackeval.runs.manifest import Manifest
from trackeval.tasks import scoring_for


def scoring(kind, **fields):
    model, data = {"name": "", "source": ""}, {"source": ""}
    common = {"name": "", "task": kind, "model": model, "data": data, "protocol": {"kind": kind}}
    return scoring_for(Manifest(**common, **fields))


def classification(classes):
    return scoring("classification", classes=list(classes))
