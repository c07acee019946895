"""Opening a run that is named by a model version."""

from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.results import open_result
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import resolve
from trackeval.runs.suite import StoredSuite
from trackeval.utils.progress import Progress


def open_version(text: str, uris: MlflowUris, progress: Progress) -> StoredSuite:
    """Open the version's latest result; if that is of a set, the latest of each set."""
    reference = references.parse(text)
    with open_registry(reference, uris) as registry:
        version = resolve(registry, reference)
        if not (results := version.results):
            raise TrackevalError(
                f"{version.reference} has no results yet. Add some with: trackeval run PIPELINE "
                f"--checkpoint {version.reference} register.model={version.reference}"
            )
        if not (entries := version.latest_of_each_set):
            return StoredSuite.of([open_result(registry, version, results[-1], progress)])
        runs = [open_result(registry, version, entry, progress) for entry in entries.values()]
    return StoredSuite.of(runs, str(results[-1].suite))
