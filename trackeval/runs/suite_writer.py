"""Starting a suite's folder, or taking up an unfinished one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trackeval.errors import ChangedError, listing
from trackeval.runs.listing import remember
from trackeval.runs.manifest import SuiteManifest
from trackeval.runs.migrations import FORMAT
from trackeval.runs.run import LOCK
from trackeval.runs.suite import SUITE, StoredSuite, read_suite
from trackeval.runs.writer import HANDOVER_SECONDS, check_vacant, is_vacant, new_id, take_lock
from trackeval.utils.files import home, write_json


@contextmanager
def open_suite(
    out: Path | None, name: str, sets: Sequence[str], *, resume: bool = False
) -> Iterator[StoredSuite]:
    """Create or resume a suite's folder, and hold its lock, which shows that it is running."""
    suite_id, created = new_id()
    path = (out or home() / "runs" / suite_id).absolute()
    if not (resume and (path / SUITE).is_file()):
        check_vacant(path)
    path.mkdir(parents=True, exist_ok=True)
    lock = take_lock(path, HANDOVER_SECONDS if resume else 0, "another command is writing here")
    try:
        if is_vacant(path):
            new = SuiteManifest(
                format=FORMAT, id=suite_id, created=created, name=name, sets=[*sets]
            )
            write_json(path / SUITE, new.to_dict())
            if out:
                remember(suite_id, path)
        suite = read_suite(path)
        if suite.manifest.sets != list(sets):
            raise ChangedError(
                f"{path}: cannot be resumed, since its sets are {listing(suite.manifest.sets)}. "
                "Restore them, or start afresh with another --out."
            )
        yield suite
    finally:
        lock.release()
        if not any(each.is_dir() for each in path.iterdir()):  # It failed before its first run.
            for each in (SUITE, LOCK):
                (path / each).unlink(missing_ok=True)
            path.rmdir()
