"""`clean`: removing downloads, cached samples, and runs that their trackers have in full."""

import re
import shutil
import time
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.listing import ELSEWHERE, RUNS, folders
from trackeval.runs.run import StoredRun, has_writer
from trackeval.runs.suite import StoredSuite, open_folder
from trackeval.runs.sync_state import SyncState, read_sync_states
from trackeval.tracking.destinations import sqlite_path
from trackeval.utils import cache
from trackeval.utils.disk_cache import stored_packs
from trackeval.utils.secrets import expand_known

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def clean(older_than: str | None, *, remove: bool) -> dict[str, Any]:
    before, stored = time.time() - _seconds(older_than), _readable_runs()
    runs, kept = [], []
    for each in (s for s in stored if _is_ours(s.path) and _last_change(s.path) <= before):
        if why := _why_kept(each):
            kept.append({"id": each.id, "why": why})
        else:
            runs.append(each.path)
    unfinished = (run for each in stored for run in each.runs if not run.finished)
    needed = [Path(expand_known(run.manifest.model.path or "")) for run in unfinished]
    downloads = [
        folder
        for folder in cache.downloads()
        if folder.stat().st_mtime <= before and not any(p.is_relative_to(folder) for p in needed)
    ]
    samples = [each for each in stored_packs(cache.samples_folder()) if each.used <= before]
    leftovers = [*cache.leftovers(cache.cache_root()), *cache.leftovers(RUNS.absolute())]
    size = sum(map(cache.folder_bytes, [*runs, *downloads, *leftovers]))
    size += sum(each.size for each in samples)
    if remove:
        for folder in leftovers:
            cache.remove_scratch(folder)
        for folder in runs:  # Renamed first, so that a kill leaves no half of a run.
            shutil.rmtree(folder.rename(folder.with_name(f".removed-{folder.name}")))
        for folder in downloads:
            cache.discard(folder)
        for pack in samples:
            pack.remove()
        for note in ELSEWHERE.glob("[!.]*"):
            if not Path(note.read_text("utf-8")).exists():
                note.unlink()
    return {
        "removed": remove,
        "bytes": size,
        "runs": [folder.name for folder in runs],
        "downloads": list(map(str, downloads)),
        "leftovers": list(map(str, leftovers)),
        "cache_entries": sum(len(pack.entries) for pack in samples),
        "kept": kept,
    }


def _seconds(age: str | None) -> float:
    if age is None:
        return 0
    if not (found := re.fullmatch(r"(\d{1,9})([mhdw])", age.strip())):
        raise UsageError(f"--older-than: {age!r} is no age. Write such as 90m, 12h, 30d or 4w.")
    return int(found[1]) * _SECONDS[found[2]]


def _readable_runs() -> list[StoredSuite]:
    found = []
    for folder in folders():
        try:
            found.append(open_folder(folder))
        except (TrackevalError, OSError):
            continue
    return found


def _is_ours(folder: Path) -> bool:
    """Tell whether trackeval chose this run's folder, and not the user with `--out`."""
    is_inside = folder.parent == RUNS.absolute() and not folder.is_symlink()
    return is_inside and bool(re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]+", folder.name))


def _last_change(folder: Path) -> float:
    return max(path.stat().st_mtime for path in folder.glob("*.json"))


def _why_kept(stored: StoredSuite) -> str | None:
    if not stored.finished or has_writer(stored.path):
        return "it is not finished"
    for run in stored.runs:
        if not (states := read_sync_states(run.path)):
            return "no tracker has it"
        if lacking := [state.tracker for state in states if not _has_whole(state, run)]:
            return f"{lacking[0]} does not have all of it; see `trackeval sync`"
    return None


def _has_whole(state: SyncState, run: StoredRun) -> bool:
    """Tell whether the tracker holds all of the run. Offline runs and deleted stores do not."""
    database = sqlite_path(str(state.settings.get("uri") or ""))
    is_gone = database is not None and not database.is_file()
    is_current = state.status in (None, run.status)
    return state.synced and is_current and not (state.error or state.offline or is_gone)
