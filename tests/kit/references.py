"""Reading the reference data's known answers, and one bootstrap draw of a run."""

import csv
import json

import numpy as np

from trackeval.runs.records import Records
from trackeval.tasks import scoring_for


def expected(folder):
    return json.loads((folder / "reference/expected.json").read_text())


def reference_weights(folder, run, key=str):
    """How often the reference draw has each of the run's samples."""
    with (folder / "reference/weights.csv").open() as file:
        counts = {key(name): float(count) for name, count in list(csv.reader(file))[1:]}
    return np.array([counts[name] for name in run.records()["id"].to_pylist()])


def weighted(run, weights, *names):
    """The run's metrics, with each sample counted as often as its weight says."""
    scoring, records = scoring_for(run.manifest), Records(run.records())
    return [scoring.metric(name)(records, np.asarray(weights, float)) for name in names]
