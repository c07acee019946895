"""Opening a run that is named by a model version."""

from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.base import Entry, Version
from trackeval.registry.results import open_result
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import resolve
from trackeval.runs.run import StoredRun
from trackeval.utils.progress import Progress


def open_version(text: str, uris: MlflowUris, progress: Progress) -> StoredRun:
    """Open the version's latest result."""
    reference = references.parse(text)
    with open_registry(reference, uris) as registry:
        version = resolve(registry, reference)
        if not (results := version.of_kind("result")):
            raise TrackevalError(
                f"{version.reference} has no results yet. Add some with: trackeval run PIPELINE "
                f"--checkpoint {version.reference} register.model={version.reference}"
            )
        return open_result(registry, version, results[-1], progress)


def results_to_compare(version: Version, keys: list[str]) -> list[Entry]:
    """Those with the first key that any has, or else the latest. First the one last promoted."""
    results = version.of_kind("result")
    key = next((key for key in keys if any(entry["key"] == key for entry in results)), None)
    comparable = {entry["run"]: entry for entry in results if entry["key"] == key}
    promoted = [move["run"] for move in version.of_kind("move") if move.get("run") in comparable]
    runs = dict.fromkeys([*reversed(promoted), *reversed(comparable)])
    return [comparable[run] for run in runs] or results[-1:]
