"""A run as one zip file, which a registry keeps as the evidence for a version's results."""

import re
import zipfile
import zlib
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.text_files import check_expansion, check_size
from trackeval.runs.run import StoredRun

ARCHIVE = "run.zip"
MAX_ARCHIVE_BYTES = 16 << 30
_EVIDENCE = re.compile(
    r"run\.json|summary\.json|panels\.json|sweep\.json|journal\.jsonl|report\.html|"
    r"records/[\w-]+\.parquet|media/[\w-]+\.(jpg|png)"
)


def pack_run(run: StoredRun, archive: Path) -> Path:
    run.records()  # Damaged records must not become evidence.
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(run.path.rglob("*")):
            if _EVIDENCE.fullmatch(name := path.relative_to(run.path).as_posix()):
                # No file times, so that a repeated upload is the same upload.
                packed.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return archive


def unpack_run(archive: Path, folder: Path, where: str) -> None:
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
