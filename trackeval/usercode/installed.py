"""Telling an installed library's files from the user's own, wherever the library was put."""

import csv
import sys
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from trackeval.predict.errors import is_library_file

# Known without a search of every distribution.
_USUAL = {"torch", "numpy"}


def is_installed(file: Path) -> bool:
    """Tell whether a file is part of Python, of trackeval or of an installed distribution.

    A distribution may lie in any folder on `sys.path`, as `pip install --target` leaves it. An
    editable one does not list its source files, so they remain the user's.
    """
    if is_library_file(str(file)):
        return True
    file = file.absolute()
    for folder in {Path(entry).absolute() for entry in sys.path} & set(file.parents):
        name = file.relative_to(folder)
        installed = _installed_in(folder, folder.stat().st_mtime_ns) if folder.is_dir() else ()
        if name.as_posix() in installed or name.parts[0].removesuffix(".py") in installed:
            return True
    return False


def requirements(packages: set[str]) -> list[str]:
    """Pin the installed distributions of these packages. Absent ones must be optional."""
    names, others = packages & _USUAL, packages - _USUAL - {"trackeval"}
    known = _distributions_of(others) if others else {}
    for package in others:  # A distribution that lists no files is known by its name alone.
        named = (each.name for each in metadata.distributions(name=package))
        names.update(known.get(package) or named)
    return sorted(f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)


def _distributions_of(packages: set[str]) -> dict[str, list[str]]:
    """Name the distributions of each package. `packages_distributions` would take a second."""
    known: dict[str, list[str]] = {}
    for each in metadata.distributions():
        declared = (each.read_text("top_level.txt") or "").split()
        for package in packages.intersection(declared or _recorded_packages(each, packages)):
            known.setdefault(package, []).append(each.name)
    return known


def _recorded_packages(distribution: metadata.Distribution, wanted: set[str]) -> set[str]:
    record = distribution.read_text("RECORD") or ""
    if not any(package in record for package in wanted):
        return set()
    sources = (row[0] for row in csv.reader(record.splitlines()) if row and row[0].endswith(".py"))
    return {source.partition("/")[0].removesuffix(".py") for source in sources}


@lru_cache(maxsize=64)
def _installed_in(folder: Path, _changed: int) -> frozenset[str]:
    """Return the files that a folder's distributions list; if one lists none, its packages."""
    names: set[str] = set()
    older = (each.parent for each in folder.glob("*.egg-info/installed-files.txt"))
    for info in (*folder.glob("*.dist-info"), *older):
        listed = {row[0] for row in csv.reader(_lines(info / "RECORD")) if row}
        names.update(listed or _lines(info / "top_level.txt") or [info.stem.partition("-")[0]])
    return frozenset(names)


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
