"""Importing the user's files from where they lie, for an evaluation.

The process holds one snapshot of them: each file is read before it is imported, and those bytes are
what a run hashes and keeps. A file is imported once, and again only after an edit. Modules have
their usual names, so that they are shared with a training script that calls trackeval.
"""

import base64
import importlib
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import cache_from_source, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from trackeval.predict.errors import TrackevalError, blamed_on
from trackeval.predict.snapshot import SourceLoader, module_name, named_in
from trackeval.usercode.dependencies import Files, files_of, files_of_modules, with_imports
from trackeval.usercode.installed import is_installed
from trackeval.usercode.references import (
    file_of,
    import_root,
    module_file,
    package_root,
    search_also,
)

__path__: list[str] = []  # Makes this module a package, for `_LoneFiles`.
_snapshot: dict[Path, bytes] = {}
_ours: dict[str, Path] = {}  # The modules that were imported for us, and not by the program itself.
_imported_for: dict[str | None, set[str]] = defaultdict(set)


def load_module(reference: str) -> ModuleType:
    name, file = reference.rpartition(":")[0], file_of(reference)
    if file and not file.is_file():
        raise TrackevalError(f"{file}: no such file. Check the path before the colon.")
    with blamed_on(f"Importing {name}"), importing(reference):
        if file and (root := package_root(file)):
            name = module_name(file.relative_to(root).as_posix())
        elif file:
            name = _LoneFiles.name_of(file)
        return importlib.import_module(name)


def load_object(reference: str) -> Any:
    return named_in(load_module(reference), reference)


def make_object(reference: str) -> Any:
    """Return the object that a reference names, or what it makes if it is a class or a function."""
    found = load_object(reference)
    with blamed_on(f"Calling {reference}"):
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


@contextmanager
def importing(reference: str | None) -> Iterator[None]:
    """Bring the snapshot up to date for a reference, and add what the block imports to it."""
    _forget_outdated(root := import_root(reference))
    if reference:
        search_also(root)
        read(with_imports(files_of(reference)))
    before = set(sys.modules)
    try:
        yield
    finally:  # A file does not show what `importlib` or a pickle will import.
        arrived = set(sys.modules) - before
        files = files_of_modules(arrived)
        read(files)
        _ours.update((name, f) for n, f in files.items() if (name := module_name(n)) in arrived)
        _imported_for[reference] |= arrived


def imported_for(reference: str) -> set[str]:
    """Return the modules that a reference has ever brought in, since each arrives only once."""
    return _imported_for[reference]


def read(files: Files) -> dict[str, bytes]:
    """Return the files' contents as the snapshot has them, and add those that it lacks."""
    for name, file in files.items():
        if file not in _snapshot:
            _snapshot[file] = file.read_bytes()
        if file.suffix == ".py" and module_name(name) not in sys.modules and not is_installed(file):
            _ours[module_name(name)] = file
    return {name: _snapshot[file] for name, file in files.items()}


def _forget_outdated(root: Path) -> None:
    """Unload our modules if a file was edited, or if one of their names now means another file."""
    edited = {f for f, content in _snapshot.items() if not f.is_file() or f.read_bytes() != content}
    for file in edited:
        del _snapshot[file]
        # Cached bytecode misses an edit of the same size within a second.
        Path(cache_from_source(file)).unlink(missing_ok=True)
    loaded = {name: f for name, f in _ours.items() if _file_of_module(name) == f}
    is_outdated = any(file.suffix != ".py" for file in edited) or any(
        file in edited or module_file(root, name) not in (None, file)
        for name, file in loaded.items()
    )
    if edited or is_outdated:
        lone = [name for name in sys.modules if name.startswith(f"{__name__}.")]
        for name in [*lone, *(loaded if is_outdated else ())]:
            del sys.modules[name]
        importlib.invalidate_caches()


def _file_of_module(name: str) -> Path:
    return Path(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")


class _LoneFiles:
    """Finds a file that is in no package, by a module name that holds its path.

    So a `data.py` hides no other, and a spawned process, such as a DataLoader's worker, can import
    the class that a pickle names.
    """

    @staticmethod
    def name_of(file: Path) -> str:
        return f"{__name__}.{base64.b32encode(bytes(file)).decode().replace('=', '_')}"

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, encoded = name.rpartition(".")
        if package != __name__ or not encoded.isupper():
            return None
        file = Path(os.fsdecode(base64.b32decode(encoded.replace("_", "="))))
        search_also(file.parent)
        return spec_from_loader(name, SourceLoader(file, _snapshot.get(file) or file.read_bytes()))


sys.meta_path.append(_LoneFiles())
