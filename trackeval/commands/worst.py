"""`show --worst`: the samples on which a run did worst."""

from typing import Any

import numpy as np

from trackeval.gating.loaded_run import LoadedRun
from trackeval.report.samples import describe_sample
from trackeval.runs.suite import StoredSuite


def worst_samples(stored: StoredSuite, count: int) -> list[dict[str, Any]]:
    """Describe the `count` worst samples of a run, or of each set of a suite."""
    found = []
    for run in stored.runs:
        loaded = LoadedRun.of(run, "show the worst samples of")
        rows = np.argsort(-loaded.scoring.badness(loaded.records), kind="stable")[:count]
        own = {"set": run.manifest.set_name} if stored.is_suite else {}
        for row in loaded.records.select(rows):
            loss = {"loss": row["loss"]} if isinstance(row.get("loss"), float) else {}
            found.append(own | describe_sample(loaded.scoring, row) | loss)
    return found
