"""Telling an installed library's files from the user's own, wherever the library was put."""

import csv
import sys
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from trackeval.predict.errors import is_library_file

# Known without `packages_distributions`, which takes a second.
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
    known = metadata.packages_distributions() if others else {}
    for package in others:  # A distribution that lists no files is known by its name alone.
        named = (each.name for each in metadata.distributions(name=package))
        names.update(known.get(package) or named)
    return sorted(f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)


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
