"""Listing and finding the runs that were made from the working folder."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trackeval.runs.run import FINISHED, MANIFEST, SUMMARY, has_writer
from trackeval.runs.suite import SUITE, StoredSuite, open_folder, suite_status
from trackeval.utils.files import home, write_text

RUNS, ELSEWHERE = Path(".trackeval/runs"), Path(".trackeval/elsewhere")
BASELINE_MARK = ".baseline"
"""The file that marks a run made only as a baseline, so that `latest` skips it."""
_SUMMARY_START = 16_384  # Its metrics come before its large tables.


def remember(run_id: str, folder: Path) -> None:
    """Note where a run outside `.trackeval/runs` is, if the working folder can be written to."""
    with suppress(OSError, UnicodeError):
        write_text(home() / ELSEWHERE.name / run_id, str(folder.absolute()))


def folders() -> list[Path]:
    noted = (Path(note.read_text("utf-8")) for note in ELSEWHERE.glob("[!.]*"))
    return list(dict.fromkeys([*(each.absolute() for each in RUNS.glob("[!.]*")), *noted]))


def list_runs() -> list[dict[str, Any]]:
    """List the runs, the newest first, except those that were removed or damaged."""
    rows = []
    for folder in folders():
        with suppress(OSError, ValueError, KeyError, TypeError):
            rows.append(_suite_row(folder) if (folder / SUITE).is_file() else _run_row(folder))
    return sorted(rows, key=lambda row: (row["created"], row["id"]), reverse=True)


def find_folder(reference: str) -> Path:
    """Find a run's folder from its path, its id or the word `latest`."""
    if Path(reference).exists() or not re.fullmatch(r"[\w-]{1,64}", reference):
        return Path(reference)
    if (RUNS / reference).exists():
        return RUNS / reference
    found = (row["path"] for row in list_runs() if row["id"] == reference)
    if reference == "latest":
        paths = (row["path"] for row in list_runs())
        found = (path for path in paths if not Path(path, BASELINE_MARK).exists())
    return Path(next(found, reference))


def open_named(reference: str) -> StoredSuite:
    """Open the run or the suite on this machine that `find_folder` finds."""
    return open_folder(find_folder(reference))


def _run_row(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / MANIFEST).read_bytes())
    status = manifest["status"]
    status = "interrupted" if status == "running" and not has_writer(folder) else status
    return {
        **{name: manifest[name] for name in ("id", "created", "name", "task")},
        "path": str(folder),
        "status": status,
        "checkpoint": manifest["model"].get("name"),
        **(_results(folder) if status in FINISHED else {"samples": None, "metrics": {}}),
    }


def _results(folder: Path) -> dict[str, Any]:
    with (folder / SUMMARY).open(encoding="utf-8") as file:
        start = file.read(_SUMMARY_START)
        try:
            places = {n: start.index(f'\n "{n}": ') + len(n) + 6 for n in ("samples", "metrics")}
            return {n: json.JSONDecoder().raw_decode(start, at)[0] for n, at in places.items()}
        except ValueError:
            summary = json.loads(start + file.read())
            return {name: summary[name] for name in ("samples", "metrics")}


def _suite_row(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / SUITE).read_bytes())
    sets = {n: _run_row(folder / n) for n in manifest["sets"] if (folder / n / MANIFEST).is_file()}
    statuses = [row["status"] for row in sets.values()]
    return next(iter(sets.values()), {}) | {
        **{name: manifest[name] for name in ("id", "created", "name", "sets")},
        "path": str(folder),
        "status": suite_status(folder, statuses, len(manifest["sets"])),
        "samples": sum(row["samples"] or 0 for row in sets.values()),
        "metrics": {f"{s}/{n}": v for s, row in sets.items() for n, v in row["metrics"].items()},
    }
