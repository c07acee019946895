"""`history` of a whole model: every version with its results and its verdict."""

from typing import Any

from trackeval.errors import TrackevalError
from trackeval.registry.base import Entry, Version
from trackeval.registry.page import decisions, latest_of_each_set, verdict_of
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings

_OF_RESULTS = ("key", "set", "data", "samples", "status", "metrics", "intervals", "time")
_OF_DECISIONS = ("action", "alias", "time", "by", "reasons")


def model_history(model: Reference, uris: MlflowUris) -> dict[str, Any]:
    """The oldest version first."""
    with open_registry(model, uris) as registry:
        if not (versions := registry.versions()):
            raise TrackevalError(f"{holdings(registry)} Check the reference.")
    return {
        "model": str(model),
        "store": registry.store,
        "versions": list(map(_describe, versions)),
    }


def _describe(version: Version) -> dict[str, Any]:
    """`metrics` are the latest, and `results` the latest on each set of data."""
    results, decided = version.of_kind("result"), decisions(version)
    sets = latest_of_each_set(version)
    metrics = {f"{s}/{n}": v for s, each in sets.items() for n, v in each["metrics"].items()}
    latest = {(each.get("set"), each["key"]): each for each in results}
    return {
        "version": version.number,
        "aliases": version.aliases,
        "verdict": verdict_of(decided[-1]) if decided else None,
        "metrics": metrics or (results[-1]["metrics"] if results else {}),
        "results": [_only(each, _OF_RESULTS) for each in latest.values()],
        "decisions": [
            _only(each, _OF_DECISIONS) | {"verdict": verdict_of(each)} for each in decided
        ],
    }


def _only(entry: Entry, names: tuple[str, ...]) -> Entry:
    return {name: entry[name] for name in names if name in entry}
