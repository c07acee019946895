"""Results on a version: a short entry, and the run's own files as evidence."""

from pathlib import Path

from trackeval.errors import NotComparableError, TrackevalError
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.identity import ModelIdentity
from trackeval.registry.base import Registry, Version, stored_form
from trackeval.registry.entries import EvaluatedData, Evidence, Result, timestamp
from trackeval.registry.errors import EvidenceGoneError
from trackeval.runs.archive import ARCHIVE, pack_run, unpack_run
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import cached, scratch
from trackeval.utils.progress import Progress


def result_key(manifest: Manifest, data_digest: str | None = None) -> str:
    """Hash a run's task, protocol and data. Runs with the same key are comparable."""
    return json_digest([manifest.task, manifest.protocol, data_digest or manifest.data.digest])[:19]


def results_to_compare(version: Version, candidate: Manifest) -> list[Result]:
    """Return the results on the candidate's data, the one that was last promoted first.

    If there are none, return the latest result, of the same task and set if possible.
    """
    key = result_key(candidate)
    comparable = {result.run: result for result in version.results if result.key == key}
    moved = (run for move in version.moves for run in move.runs or [str(move.run)])
    promoted = [run for run in moved if run in comparable]
    runs = dict.fromkeys([*reversed(promoted), *reversed(comparable)])
    alike = [each for each in version.results if each.task == candidate.task] or version.results
    namesakes = [result for result in alike if result.set == candidate.set_name]
    return [comparable[run] for run in runs] or (namesakes or alike)[-1:]


def open_result_to_compare(
    registry: Registry, version: Version, candidate: Manifest, progress: Progress
) -> StoredRun:
    """Fetch the first of `results_to_compare` whose records are still to be had."""
    gone = []
    for result in results_to_compare(version, candidate):
        try:
            return open_result(registry, version, result, progress)
        except EvidenceGoneError as error:
            gone.append(error)
    raise gone[0] if gone else NotComparableError(f"{version.reference} has no results.")


def is_attached(registry: Registry, version: Version, run: StoredRun) -> bool:
    """Whether the version has the run's results, and the registry still has their records."""
    results = [result for result in version.results if result.run == run.id]
    return bool(results) and registry.has_evidence(results[-1].evidence.location)


def attach(registry: Registry, version: Version, run: StoredRun) -> None:
    """Add the run's results to the version."""
    with scratch("evidence") as folder:
        archive = pack_run(run, folder / ARCHIVE)
        evidence = registry.store_evidence(version, run, archive)
        evidence.sha256 = file_sha256(archive)
    sequence = max((entry.sequence for entry in version.results), default=0) + 1
    key = "result_" + run.id.replace("-", "_")
    if key in version.entries:  # With evidence that has gone since.
        key += f"_{sequence}"
    registry.add_entry(version, key, stored_form(_result(run, sequence, evidence)))
    stored = registry.find(version.reference)
    if stored is None or key not in stored.entries:
        raise TrackevalError(
            f"{version.reference}: the registry did not keep the results. Check that your login "
            "may edit this version, and in W&B its source project."
        )


def open_result(
    registry: Registry, version: Version, entry: Result, progress: Progress
) -> StoredRun:
    """Fetch the run behind an entry, verified by its hash."""
    evidence = entry.evidence

    def fetch(folder: Path) -> None:
        records = f"{version.reference}: the records of run {entry.run}"
        remedy = "Register that run again, or evaluate the version and register the results."
        if not registry.has_evidence(evidence.location):
            raise EvidenceGoneError(
                f"{records} are gone: {evidence.location} was deleted or has expired. {remedy}"
            )
        registry.fetch_evidence(evidence.location, folder)
        archive = folder / ARCHIVE
        if not archive.is_file() or file_sha256(archive) != evidence.sha256:
            raise EvidenceGoneError(f"{records} were changed in the registry. {remedy}")
        unpack_run(archive, folder, f"{version.reference}, the archive of run {entry.run}")
        archive.unlink()

    run = StoredRun(cached(str(version.reference), evidence.sha256, fetch, progress))
    run.origin = str(version.reference)
    run.version = {
        "reference": str(version.reference),
        "version": version.number,
        "aliases": version.aliases,
        "verified": entry.verified,
    }
    return run


def _result(run: StoredRun, sequence: int, evidence: Evidence) -> Result:
    model, data = run.manifest.model, run.manifest.data
    result = Result(
        metrics=run.metrics,
        intervals={name: [float(f"{x:.6g}") for x in ends] for name, ends in run.intervals.items()},
        samples=run.samples,
        run=run.id,
        time=timestamp(),
        key=result_key(run.manifest),
        task=run.task,
        status=run.status,
        data=EvaluatedData(source=data.source[-300:], digest=data.digest),
        model=ModelIdentity.of(model),
        verified=bool(model.digest),
        sequence=sequence,
        evidence=evidence,
    )
    if run.summary.doubts:
        result.doubts = run.summary.doubts
    if model.training_run:
        result.training_run = model.training_run
    if place := run.manifest.suite:
        result.suite, result.set = place.id, place.set
    return result
