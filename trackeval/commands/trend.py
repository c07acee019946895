"""`history` of a whole model: every version with its results and its verdict."""

from typing import Any

from trackeval.errors import TrackevalError
from trackeval.registry.base import Version
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings

_OF_RESULTS = {"key", "set", "data", "samples", "status", "doubts", "metrics", "intervals", "time"}
_OF_DECISIONS = {"action", "alias", "time", "by", "doubts"}


def model_history(model: Reference, uris: MlflowUris) -> dict[str, Any]:
    """Describe every version of a model, the oldest first."""
    with open_registry(model, uris) as registry:
        if not (versions := registry.versions()):
            raise TrackevalError(f"{holdings(registry)} Check the reference.")
    return {
        "model": str(model),
        "store": registry.store,
        "versions": list(map(_describe, versions)),
    }


def _describe(version: Version) -> dict[str, Any]:
    """Describe a version. `metrics` are its latest, and `results` its latest on each data set."""
    results, decided, sets = version.results, version.decisions, version.latest_of_each_set
    metrics = {f"{s}/{n}": v for s, each in sets.items() for n, v in each.metrics.items()}
    latest = {(each.set, each.key): each for each in results}
    return {
        "version": version.number,
        "aliases": version.aliases,
        "verdict": decided[-1].outcome if decided else None,
        "metrics": metrics or (results[-1].metrics if results else {}),
        "results": [r.model_dump(include=_OF_RESULTS, exclude_unset=True) for r in latest.values()],
        "decisions": [
            each.model_dump(include=_OF_DECISIONS)
            | {"verdict": each.outcome, "reasons": each.explanation()}
            for each in decided
        ],
    }
