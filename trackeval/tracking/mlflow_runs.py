"""Finding our runs in MLflow, and the parent run that a suite's sets are the children of."""

from datetime import datetime
from typing import Any

from mlflow.entities import Metric

from trackeval.runs.run import StoredRun, has_writer
from trackeval.runs.suite import SUITE
from trackeval.tracking import payloads
from trackeval.tracking.base import Labels


def find_run(client: Any, experiment: str, our_id: str) -> str | None:
    """Find a run by trackeval's id. It may exist even if its creation seemed to fail."""
    query = f"tags.`trackeval.id` = '{our_id}'"
    found = client.search_runs([experiment], query, order_by=["attributes.run_id"])
    return str(found[0].info.run_id) if found else None


def create_run(client: Any, experiment: str, run: StoredRun, labels: Labels, our_id: str) -> str:
    """Create a run that starts when ours did, and that `find_run` finds by `our_id`."""
    tags = labels.tags | {"trackeval.id": our_id, "mlflow.source.name": "trackeval"}
    started = int(datetime.fromisoformat(run.manifest.created).timestamp() * 1000)
    return str(client.create_run(experiment, started, tags, labels.run_name).info.run_id)


def open_parent(client: Any, experiment: str, run: StoredRun, labels: Labels) -> str | None:
    if (place := run.manifest.suite) is None:
        return None
    if found := find_run(client, experiment, place.id):
        return found
    return create_run(client, experiment, run, labels, place.id)


def update_parent(client: Any, parent: str, run: StoredRun, ended: int) -> None:
    """Log a set's results to the suite's parent run, which finishes once it has every set's."""
    place = run.manifest.suite
    assert place is not None
    finals = [Metric(f"{place.set}/{k}", v, ended, 0) for k, v in payloads.finals(run).items()]
    client.log_batch(parent, metrics=finals, synchronous=True)
    logged, folder = client.get_run(parent).data.metrics, run.path.parent
    if all(f"{name}/samples" in logged for name in place.sets):
        client.set_terminated(parent, "FINISHED", ended)
    elif run.finished and (folder / SUITE).is_file() and has_writer(folder):
        client.update_run(parent, "RUNNING")
    else:
        client.set_terminated(parent, "FAILED" if run.status == "failed" else "KILLED", ended)
