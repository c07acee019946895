"""The user's files, as submodules of this one whose names hold their paths.

A pickle names a class by its module. With these names, a process that was spawned rather than
forked, such as a DataLoader's worker, can import the class again.
"""

import ast
import base64
import hashlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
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


def package_root(path: Path) -> Path | None:
    """For a file that imports from a package that it is in: the folder that holds the package."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return None
    from_imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    names += [node.module for node in from_imports if node.module and not node.level]
    level, folders = max((node.level for node in from_imports), default=0), path.absolute().parents
    for depth, folder in enumerate(folders[:3], 1):
        is_named = any(name.startswith(f"{folder.name}.") for name in names)
        if is_named and _file_in(folders[0], folder.name) is None and _is_own_name(folder):
            level = max(level, depth)
    while 0 < level < len(folders) - 1 and (folders[level] / "__init__.py").is_file():
        level += 1
    return folders[level] if 0 < level < len(folders) else None


def _is_own_name(folder: Path) -> bool:
    """A folder that is called `torch` is not what `import torch.nn` means."""
    if not folder.name.isidentifier():
        return False
    found = PathFinder.find_spec(folder.name, [each for each in sys.path if each not in _searched])
    return found is None or str(folder) in (found.submodule_search_locations or ())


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
        if package != __name__ or not re.fullmatch(r"v\w{12}x\w+", own):
            return None
        file = os.fsdecode(base64.b32decode(own.partition("x")[2].replace("_", "=")))
        search_also(Path(file).parent)
        return spec_from_file_location(name, file, loader=_Loader(name, file))


sys.meta_path.append(_Finder())
