"""The user's files, as submodules of this one whose names hold their paths.

A pickle names a class by its module. With these names, a process that was spawned rather than
forked, such as a DataLoader's worker, can import the class again.
"""

import base64
import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from weakref import WeakKeyDictionary

__path__: list[str] = []  # Makes this module a package.
_searched: set[str] = set()
# The modules that the user's files imported from beside them, with their files and sources.
_helpers = WeakKeyDictionary[ModuleType, tuple[Path, bytes]]()


def name_for(path: Path) -> str:
    """The name also has the content's hash, so that an edited file is read afresh."""
    place = base64.b32encode(bytes(path)).decode().replace("=", "_")
    return f"{__name__}.v{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}x{place}"


def search_also(folder: Path) -> None:
    """Let imports find modules in the folder: after the libraries, before earlier such folders."""
    if (entry := str(folder)) in sys.path and entry not in _searched:
        return
    _searched.add(entry)
    ours = [each for each in sys.path if each in _searched and each != entry]
    sys.path[:] = [*(each for each in sys.path if each not in _searched), entry, *ours]


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Python imports a module once. Here it is read again if it was edited, or is another's."""
    search_also(folder)
    loaded = {m.__name__: each for m, each in _helpers.items() if sys.modules.get(m.__name__) is m}
    if any(_is_outdated(name, file, source, folder) for name, (file, source) in loaded.items()):
        for name in [*loaded, *(name for name in sys.modules if name.startswith(f"{__name__}."))]:
            del sys.modules[name]
        importlib.invalidate_caches()
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in set(sys.modules) - before:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if file and Path(file) == _file_in(folder, name):
                _helpers[sys.modules[name]] = Path(file), Path(file).read_bytes()


def _is_outdated(name: str, file: Path, source: bytes, folder: Path) -> bool:
    if not file.is_file() or _file_in(folder, name) not in (None, file):
        return True
    if file.read_bytes() == source:
        return False
    Path(cache_from_source(str(file))).unlink(missing_ok=True)  # See `_Loader`.
    return True


def _file_in(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py"))), None)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Not from cached bytecode, which misses an edit of the same size within a second."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, own = name.rpartition(".")
        if package != __name__:
            return None
        file = os.fsdecode(base64.b32decode(own.partition("x")[2].replace("_", "=")))
        search_also(Path(file).parent)
        return spec_from_file_location(name, file, loader=_Loader(name, file))


sys.meta_path.append(_Finder())
