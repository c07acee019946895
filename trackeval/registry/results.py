"""Results on a version: a short entry, and the run's own files as evidence."""

import re
import tempfile
import zipfile
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.registry.base import Entry, Registry, Version
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import FORMAT, StoredRun
from trackeval.utils.cache import cached
from trackeval.utils.files import file_sha256, json_digest
from trackeval.utils.progress import Progress
from trackeval.utils.text import check_expansion, check_size

ARCHIVE = "run.zip"
MAX_ARCHIVE_BYTES = 16 << 30
_EVIDENCE = re.compile(
    r"run\.json|summary\.json|panels\.json|journal\.jsonl|report\.html|"
    r"records/[\w-]+\.parquet|media/[\w-]+\.(jpg|png)"
)


def result_key(manifest: Manifest, data_digest: str | None = None) -> str:
    """Runs with the same key are comparable: same task, protocol and data."""
    return json_digest([manifest.task, manifest.protocol, data_digest or manifest.data.digest])[:19]


def entry_name(run: StoredRun) -> str:
    return "result_" + run.id.replace("-", "_")


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def attach(
    registry: Registry, version: Version, run: StoredRun, *, verified: bool = True
) -> Version:
    """Add the run's results to the version, once, and return the version as read back."""
    key = entry_name(run)
    if key not in version.entries:
        with tempfile.TemporaryDirectory() as folder:
            archive = _pack(run, Path(folder, ARCHIVE))
            evidence = registry.store_evidence(version, run, archive)
            evidence["sha256"] = file_sha256(archive)
        earlier = max((entry["sequence"] for entry in version.of_kind("result")), default=0)
        entry = _entry(run) | {"sequence": earlier + 1, "verified": verified, "evidence": evidence}
        registry.add_entry(version, key, entry)
    stored = registry.find(version.reference)
    if stored is None or key not in stored.entries:
        raise TrackevalError(
            f"{version.reference}: the registry did not keep the results. Check that your login "
            "may edit this version, and in W&B its source project."
        )
    registry.show_result(stored, _headline(stored.of_kind("result")[-1]))
    return stored


def open_result(
    registry: Registry, version: Version, entry: Entry, progress: Progress
) -> StoredRun:
    """Fetch the run behind an entry, verified by its hash."""
    evidence = entry["evidence"]

    def fetch(folder: Path) -> None:
        registry.fetch_evidence(evidence["location"], folder)
        archive = folder / ARCHIVE
        if not archive.is_file() or file_sha256(archive) != evidence["sha256"]:
            raise TrackevalError(
                f"{version.reference}: the records of run {entry['run']} are missing or were "
                "changed in the registry. Evaluate the version again and register the results."
            )
        _unpack(archive, folder, f"{version.reference}, the archive of run {entry['run']}")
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
    return {
        "metrics": run.metrics,
        "samples": run.samples,
        "format": FORMAT,
        "run": run.id,
        "time": timestamp(),
        "key": result_key(run.manifest),
        "task": run.task,
        "status": run.status,
        "data": {"source": data.source[-300:], "digest": data.digest},
        "model": {"digest": model.digest, "recipe_digest": model.recipe_digest},
    }


def _headline(entry: Entry) -> dict[str, Any]:
    defined = {name: value for name, value in entry["metrics"].items() if value is not None}
    return defined | {
        "samples": entry["samples"],
        "data": f"{entry['data']['source']} ({entry['data']['digest'][:15]})",
        "status": entry["status"] + ("" if entry["verified"] else ", unverified"),
        "run": entry["evidence"]["link"],
    }


def _pack(run: StoredRun, archive: Path) -> Path:
    run.records()  # Damaged records must not become evidence.
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(run.path.rglob("*")):
            if _EVIDENCE.fullmatch(name := path.relative_to(run.path).as_posix()):
                # No file times, so that a repeated upload is the same upload.
                packed.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return archive


def _unpack(archive: Path, folder: Path, where: str) -> None:
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [each for each in packed.infolist() if _EVIDENCE.fullmatch(each.filename)]
            size = sum(member.file_size for member in members)  # zipfile reads no more than this.
            check_size(where, size, MAX_ARCHIVE_BYTES)
            check_expansion(where, archive.stat().st_size, size)
            packed.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise TrackevalError(
            f"{where}: damaged ({error}). Evaluate the version again and register the results."
        ) from None
