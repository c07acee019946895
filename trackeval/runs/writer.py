"""Writing a run folder, so that it is readable whenever and however the run ends."""

import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pyarrow as pa
from filelock import FileLock, Timeout
from PIL import Image

from trackeval.errors import TrackevalError, brief
from trackeval.runs.journal import JournalWriter
from trackeval.runs.provenance import provenance
from trackeval.runs.records import Records, RecordWriter, data_digest, read_records
from trackeval.runs.run import FORMAT, LOCK, MANIFEST, MEDIA, SUMMARY
from trackeval.support.files import home, replacing, write_json
from trackeval.support.secrets import redact

MAX_PICTURES = 100


def check_vacant(out: Path | None) -> None:
    if out and out.exists() and not (out.is_dir() and {p.name for p in out.iterdir()} <= {LOCK}):
        raise TrackevalError(
            f"{out} already exists and is not empty; a run is never overwritten. "
            "Choose another --out."
        )


class RunWriter:
    """The one writer of a run. Leaving the block without `finish` marks the run as unfinished."""

    def __init__(
        self, out: Path | None, manifest: Mapping[str, Any], mask: Callable[[str], str] = redact
    ) -> None:
        created = datetime.now(UTC)
        run_id = f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
        self.path = (out or home() / "runs" / run_id).absolute()
        self.manifest: dict[str, Any] = {
            "format": FORMAT,
            "id": run_id,
            "status": "running",
            "created": created.isoformat(timespec="milliseconds"),
            "provenance": provenance(),
            **manifest,
        }
        self._mask = mask
        self._lock = FileLock(self.path / LOCK, timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        check_vacant(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise TrackevalError(
                f"{self.path}: another run is being written here. Choose another --out."
            ) from None
        check_vacant(self.path)
        self._journal = JournalWriter(self.path)
        self._records = RecordWriter(self.path)
        self._journal.append("start")
        write_json(self.path / MANIFEST, self.manifest)
        return self

    def add_records(self, table: pa.Table) -> None:
        self._records.append(table)

    def add_step(self, step: int, samples: int, metrics: Mapping[str, float]) -> None:
        self._journal.append("step", step=step, samples=samples, metrics=metrics)

    def add_picture(self, step: int, name: str, picture: Image.Image) -> None:
        if not isinstance(picture, Image.Image):
            raise TrackevalError(f"`attach` got a {type(picture).__name__}. Give it a PIL image.")
        pictures = self.manifest.setdefault("pictures", [])
        if len(pictures) == MAX_PICTURES:
            self.manifest["pictures_dropped"] = self.manifest.get("pictures_dropped", 0) + 1
            return
        path = f"{MEDIA}/picture-{len(pictures):03d}.png"
        with replacing(self.path / path) as temporary:
            picture.convert("RGBA" if picture.has_transparency_data else "RGB").save(
                temporary, "PNG"
            )
        pictures.append({"name": str(name), "step": step, "thumbnail": path})

    def seal_records(self) -> Records:
        """Write the last part, read all of them back, and fix the data digest."""
        self._records.flush()
        records = Records(read_records(self.path, self._records.parts))
        if len(repeats := records.table["id"].value_counts()) < records.rows:
            twin = next(each["values"] for each in repeats.to_pylist() if each["counts"] > 1)
            raise TrackevalError(f"Two samples have the id {twin!r}. Give each its own.")
        data = self.manifest["data"]
        self.manifest["records"] = self._records.parts
        self.manifest["data"] = data | {"digest": data_digest(records, data.get("context"))}
        return records

    def finish(self, status: str, summary: Mapping[str, Any]) -> None:
        write_json(self.path / SUMMARY, {"format": FORMAT, **summary})
        self._end(status)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self.manifest["status"] == "running":
                self._records.flush()
                if isinstance(error, Exception):
                    self.manifest["error"] = self._mask(brief(error))
                self._end("failed" if isinstance(error, Exception) else "interrupted")
        except OSError:
            pass  # A full disk must not hide the first error. The run then reads as interrupted.
        finally:
            self._journal.close()
            self._lock.release()

    def _end(self, status: str) -> None:
        self._journal.append("end", status=status)
        write_json(self.path / MANIFEST, self.manifest | {"status": status})
        self.manifest["status"] = status
