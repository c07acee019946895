"""Writing a run folder, so that it is readable and resumable whenever and however the run ends."""

import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout
from PIL import Image

from trackeval.errors import ProcessError, TrackevalError, brief
from trackeval.predict.card import CODE
from trackeval.predict.text_files import read_json
from trackeval.runs.journal import JournalReader, JournalWriter
from trackeval.runs.listing import remember
from trackeval.runs.manifest import Attachment, Manifest, Provenance, Stop
from trackeval.runs.masking import Originals, has_credentials, masked, masked_document
from trackeval.runs.migrations import FORMAT, like_begun_records
from trackeval.runs.provenance import provenance
from trackeval.runs.records import Records, RecordWriter
from trackeval.runs.run import FINISHED, LOCK, MANIFEST, MEDIA, SUMMARY, StoredRun
from trackeval.runs.stored import StoredRecords
from trackeval.runs.summary import Summary
from trackeval.runs.sync_state import DELIVERY
from trackeval.utils import credentials
from trackeval.utils.files import home, replacing, write_json
from trackeval.utils.progress import log
from trackeval.utils.secret_scan import has_secrets
from trackeval.utils.secrets import redact

MAX_IMAGES = 100
SCRATCH = ".resume"
_POSITION = "position.json"
_IMAGE_FIELDS = {"pictures", "pictures_dropped"}
_BUSY = "another command is writing a run here"
HANDOVER_SECONDS = 10  # A killed run's loader workers hold its lock for a moment longer.


def new_id() -> tuple[str, str]:
    """Return an id for a run or a suite, and the time of its creation."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}", now.isoformat(timespec="milliseconds")


def is_vacant(out: Path) -> bool:
    """Tell whether a run may start here: the folder is empty but for a killed start's files."""
    if not out.is_dir():
        return not out.exists()
    return all(path.name == LOCK or path.match(".*.json.*.tmp") for path in out.iterdir())


def check_vacant(out: Path | None) -> None:
    if out and not is_vacant(out):
        raise TrackevalError(
            f"{out} already exists and is not empty; a run is never overwritten. "
            "Choose another --out, or add --resume to resume an unfinished run."
        )


def take_lock(folder: Path, seconds: float, busy: str) -> FileLock:
    """Become a folder's one writer. `busy` says who has it, if it is not free in time."""
    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        lock.acquire(seconds)
    except Timeout:
        raise TrackevalError(f"{folder}: {busy}. Wait for it, or choose another --out.") from None
    return lock


class RunWriter:
    """The one writer of a run. Leaving the block without `finish` marks the run as unfinished."""

    def __init__(
        self,
        out: Path | None,
        manifest: Manifest,
        mask: Callable[[str], str] = redact,
        *,
        listed: bool = True,
    ) -> None:
        self._is_elsewhere = bool(out and listed and not manifest.suite)
        run_id, created = new_id()
        self.path = (out or home() / "runs" / run_id).absolute()
        self.manifest = masked_document(manifest).model_copy()
        self.manifest.format, self.manifest.id, self.manifest.status = FORMAT, run_id, "running"
        self.manifest.created = created
        if "provenance" not in manifest.model_fields_set:
            self.manifest.provenance = Provenance(**provenance())
        self.totals: dict[str, Any] = {}
        """The running totals that the evaluation starts from."""
        self.scratch = self.path / SCRATCH
        """What only a resumed run needs. It is removed once the run has finished."""
        self.originals = Originals()
        self._mask, self._writing, self._journaled = mask, False, 0

    def __enter__(self) -> Self:
        check_vacant(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = take_lock(self.path, 0, _BUSY)
        try:
            check_vacant(self.path)
            self._begin("start", {})
            if self._is_elsewhere:
                remember(self.manifest.id, self.path)
        except BaseException:
            self._lock.release()
            raise
        return self

    @property
    def finished(self) -> bool:
        return self.manifest.status in FINISHED

    def add_records(
        self, table: pa.Table, step: int | None = None, position: Mapping[str, Any] | None = None
    ) -> None:
        """Append records. `position` is where `--resume` starts if they are the last on disk."""
        if step is not None:
            steps = np.full(len(table), step, np.int64)
            table = table.set_column(table.column_names.index("step"), "step", [steps])
        images = self.manifest.model_dump(exclude_unset=True, include=_IMAGE_FIELDS)
        if (hidden := masked(table)) is not table:
            self.originals.note(table)
        self._records.append(hidden, position and {"tally": position, **images})

    def add_code(self, files: Mapping[str, bytes]) -> None:
        """Keep a copy of the user's files, unless an earlier release stored them with a secret."""
        for name, content in () if has_secrets(files) else files.items():
            with replacing(self.path / CODE / name) as temporary:
                temporary.write_bytes(content)

    def add_step(self, step: int, samples: int, metrics: Mapping[str, float], **more: Any) -> None:
        """Journal a step, unless a resumed run's journal, which is ahead, has it already."""
        if step >= self._journaled:
            self._journal.append("step", step=step, samples=samples, metrics=metrics, **more)

    def add_images(self, step: int, images: Iterable[tuple[str, Image.Image]]) -> None:
        for name, image in images:
            kept = self.manifest.pictures
            if len(kept) == MAX_IMAGES:
                self.manifest.pictures_dropped += 1
                continue
            path = f"{MEDIA}/picture-{len(kept):03d}.png"
            with replacing(self.path / path) as temporary:
                image.save(temporary, "PNG")
            attached = Attachment(name=credentials.mask(name), step=step, thumbnail=path)
            self.manifest.pictures = [*kept, attached]

    def stored_records(self) -> Records:
        self._records.flush()
        return StoredRecords(self.path, self._records.parts)

    def replace_records(self, table: pa.Table, position: Mapping[str, Any]) -> None:
        """Rewrite all records after the last step, in another order or with other predictions."""
        images = self.manifest.model_dump(exclude_unset=True, include=_IMAGE_FIELDS)
        self._records.replace(table, {"tally": position, **images})

    def stop(self, why: Stop) -> None:
        """End the run as `stopped`. It can be resumed."""
        self._records.flush()
        self.manifest.stopped = why
        self._end("stopped")

    def seal_records(self) -> Records:
        """Write the last part, read all of them back, and fix the data digest."""
        records, data = self.stored_records(), self.manifest.data
        if not self.manifest.derived_from:  # That has the digest of the run that it is made from.
            digest = self.originals.data_digest(records, data.context)
            self.manifest.data = data.model_copy(update={"digest": digest})
        self.manifest.records = self._records.parts
        return records

    def finish(self, status: str, summary: Summary) -> None:
        write_json(self.path / SUMMARY, {"format": FORMAT} | summary.to_dict())
        self._end(status)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._writing and self.manifest.status == "running":
                self._records.flush()
                if isinstance(error, Exception):
                    self.manifest.error = self._mask(brief(error))
                failed = isinstance(error, Exception) and not isinstance(error, ProcessError)
                self._end("failed" if failed else "interrupted")
        except OSError:
            pass  # A full disk must not hide the first error. The run then reads as interrupted.
        finally:
            if self._writing:
                self._journal.close()
            self._lock.release()

    def _begin(self, event: str, parts: dict[str, str]) -> None:
        write_json(self.path / MANIFEST, self.manifest.to_dict())
        self._records = RecordWriter(self.path, parts, self._save_position)
        self._journal, self._writing = JournalWriter(self.path), True
        self._journal.append(event)

    def _save_position(self, position: Mapping[str, Any]) -> None:
        self._journal.sync()  # Even after a power cut, no record is without its step.
        saved = {**position, "records": self._records.parts}
        write_json(self.scratch / _POSITION, credentials.mask_tree(saved))

    def _end(self, status: str) -> None:
        self._journal.append("end", status=status)
        write_json(self.path / MANIFEST, self.manifest.to_dict() | {"status": status})
        self.manifest.status = status


class ResumingWriter(RunWriter):
    """The writer of a resumed run. Entering only locks and reads; `resume` starts writing."""

    def __init__(self, folder: Path, manifest: Manifest, mask: Callable[[str], str]) -> None:
        """`manifest` describes this attempt, whose layout and device may differ from the last."""
        super().__init__(folder, manifest, mask)
        self.position: dict[str, Any] = {}
        self.records: Records | None = None

    def __enter__(self) -> Self:
        self._lock = take_lock(self.path, HANDOVER_SECONDS, _BUSY)
        try:
            self._attempt = self.manifest
            self.manifest = masked_document(StoredRun(self.path).manifest)
            self._find_position()
        except BaseException:
            self._lock.release()
            raise
        return self

    def resume(self) -> None:
        self._journaled = len(JournalReader(self.path).steps())
        if self._journaled < self.position.get("tally", {}).get("steps", 0):
            self.position = {}
        self.totals = self.position.get("tally", {})
        attempts = self.manifest.attempts or [_attempt(self.manifest)]
        latest = _attempt(self._attempt) | {"provenance": self._attempt.provenance.to_dict()}
        self.manifest = Manifest.model_validate(
            self.manifest.model_dump(
                exclude_unset=True, exclude={"error", "records", "stopped", *_IMAGE_FIELDS}
            )
            | {name: self.position[name] for name in _IMAGE_FIELDS & self.position.keys()}
            | {"status": "running", "layout": self._attempt.layout, "attempts": [*attempts, latest]}
        )
        if not self.position:
            (self.scratch / _POSITION).unlink(missing_ok=True)
        for leftover in self.path.glob("**/.*.tmp"):
            if leftover.parent.name != DELIVERY:
                leftover.unlink()
        self._begin("resume", self.position.get("records", {}))
        if has_credentials(self.path, self._records.parts):
            self.replace_records(masked(self.stored_records().table), self.totals)

    def add_records(
        self, table: pa.Table, step: int | None = None, position: Mapping[str, Any] | None = None
    ) -> None:
        if self.position and self.records is not None:
            table = like_begun_records(table, self.records)
        super().add_records(table, step, position)

    def _find_position(self) -> None:
        if not (path := self.scratch / _POSITION).is_file():
            return
        try:
            position = read_json(path)
            self.records, self.position = StoredRecords(self.path, position["records"]), position
        except (TrackevalError, KeyError) as error:
            log.warning(f"{brief(error).partition('. ')[0]}. Its samples are scored again.")


def _attempt(manifest: Manifest) -> dict[str, Any]:
    device = manifest.evaluate and manifest.evaluate.device
    return {"created": manifest.created, "layout": manifest.layout, "device": device}
