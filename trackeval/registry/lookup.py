"""Opening a run that is named by a model version."""

from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.results import open_result
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import resolve
from trackeval.runs.manifest import SuiteManifest
from trackeval.runs.suite import Stored, StoredSuite
from trackeval.utils.progress import Progress


def open_version(text: str, uris: MlflowUris, progress: Progress) -> Stored:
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
            return open_result(registry, version, results[-1], progress)
        sets = {name: open_result(registry, version, e, progress) for name, e in entries.items()}
    first = next(iter(sets.values()))
    known = first.manifest.model_dump(include={"format", "created", "name"})
    manifest = SuiteManifest(id=str(results[-1].suite), sets=list(sets), **known)
    suite = StoredSuite(first.path, manifest, sets)
    suite.origin, suite.version = first.origin, first.version
    return suite
