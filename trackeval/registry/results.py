"""Results on a version: a short entry, and the run's own files as evidence."""

from datetime import UTC, datetime
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.identity import ModelIdentity
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.page import page_of
from trackeval.registry.versions import resolve
from trackeval.runs.archive import ARCHIVE, pack_run, unpack_run
from trackeval.runs.manifest import Manifest
from trackeval.runs.migrations import FORMAT
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import cached, scratch
from trackeval.utils.progress import Progress


def result_key(manifest: Manifest, data_digest: str | None = None) -> str:
    """Runs with the same key are comparable: same task, protocol and data."""
    return json_digest([manifest.task, manifest.protocol, data_digest or manifest.data.digest])[:19]


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def is_attached(registry: Registry, version: Version, run: StoredRun) -> bool:
    """Whether the version has the run's results, and the registry still has their records."""
    entries = [entry for entry in version.of_kind("result") if entry["run"] == run.id]
    return bool(entries) and registry.has_evidence(entries[-1]["evidence"]["location"])


def attach(registry: Registry, version: Version, run: StoredRun) -> None:
    """Add the run's results to the version."""
    with scratch("evidence") as folder:
        archive = pack_run(run, folder / ARCHIVE)
        evidence = registry.store_evidence(version, run, archive)
        evidence["sha256"] = file_sha256(archive)
    sequence = max((entry["sequence"] for entry in version.of_kind("result")), default=0) + 1
    key = "result_" + run.id.replace("-", "_")
    if key in version.entries:  # With evidence that has gone since.
        key += f"_{sequence}"
    registry.add_entry(version, key, _entry(run) | {"sequence": sequence, "evidence": evidence})
    stored = registry.find(version.reference)
    if stored is None or key not in stored.entries:
        raise TrackevalError(
            f"{version.reference}: the registry did not keep the results. Check that your login "
            "may edit this version, and in W&B its source project."
        )


def refresh_page(registry: Registry, version: Version) -> Version:
    """Make the version's page agree with its entries, and return the version as read back."""
    stored = resolve(registry, version.reference)
    registry.show_result(stored, page_of(stored))
    return stored


def open_result(
    registry: Registry, version: Version, entry: Entry, progress: Progress
) -> StoredRun:
    """Fetch the run behind an entry, verified by its hash."""
    evidence = entry["evidence"]

    def fetch(folder: Path) -> None:
        records = f"{version.reference}: the records of run {entry['run']}"
        remedy = "Register that run again, or evaluate the version and register the results."
        if not registry.has_evidence(evidence["location"]):
            raise EvidenceGoneError(
                f"{records} are gone: {evidence['location']} was deleted or has expired. {remedy}"
            )
        registry.fetch_evidence(evidence["location"], folder)
        archive = folder / ARCHIVE
        if not archive.is_file() or file_sha256(archive) != evidence["sha256"]:
            raise EvidenceGoneError(f"{records} were changed in the registry. {remedy}")
        unpack_run(archive, folder, f"{version.reference}, the archive of run {entry['run']}")
        archive.unlink()

    run = StoredRun(cached(str(version.reference), evidence["sha256"], fetch, progress))
    run.origin = str(version.reference)
    run.version = {
        "reference": str(version.reference),
        "version": version.number,
        "aliases": version.aliases,
        "verified": entry["verified"],
    }
    return run


def _entry(run: StoredRun) -> Entry:
    model, data = run.manifest.model, run.manifest.data
    trained = {"training_run": model.training_run.to_dict()} if model.training_run else {}
    return {
        "metrics": run.metrics,
        "intervals": {
            name: [float(f"{x:.6g}") for x in ends] for name, ends in run.intervals.items()
        },
        "samples": run.samples,
        "format": FORMAT,
        "run": run.id,
        "time": timestamp(),
        "key": result_key(run.manifest),
        "task": run.task,
        "status": run.status,
        "data": {"source": data.source[-300:], "digest": data.digest},
        "model": ModelIdentity.of(model).to_dict(),
        "verified": bool(model.digest),
        **trained,
        **({"suite": place.id, "set": place.set} if (place := run.manifest.suite) else {}),
    }
