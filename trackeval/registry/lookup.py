"""Opening a run that is named by a model version."""

from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.base import Entry, Version
from trackeval.registry.page import latest_of_each_set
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
        if not (results := version.of_kind("result")):
            raise TrackevalError(
                f"{version.reference} has no results yet. Add some with: trackeval run PIPELINE "
                f"--checkpoint {version.reference} register.model={version.reference}"
            )
        if not (entries := latest_of_each_set(version)):
            return open_result(registry, version, results[-1], progress)
        sets = {name: open_result(registry, version, e, progress) for name, e in entries.items()}
    first = next(iter(sets.values()))
    known = first.manifest.model_dump(include={"format", "created", "name"})
    manifest = SuiteManifest(id=results[-1]["suite"], sets=list(sets), **known)
    suite = StoredSuite(first.path, manifest, sets)
    suite.origin, suite.version = first.origin, first.version
    return suite


def results_to_compare(version: Version, keys: list[str], set_name: str | None) -> list[Entry]:
    """Those with the first key that any has, the one last promoted first.

    If there are none, it is the latest of that set, or else the latest.
    """
    results = version.of_kind("result")
    key = next((key for key in keys if any(entry["key"] == key for entry in results)), None)
    comparable = {entry["run"]: entry for entry in results if entry["key"] == key}
    moved = (move.get("runs") or [move.get("run")] for move in version.of_kind("move"))
    promoted = [run for runs in moved for run in runs if run in comparable]
    runs = dict.fromkeys([*reversed(promoted), *reversed(comparable)])
    namesakes = [entry for entry in results if entry.get("set") == set_name]
    return [comparable[run] for run in runs] or (namesakes or results)[-1:]
