"""Importing the user's files as a run folder or a version keeps them.

Each snapshot's modules live under a package name of their own, and their `import` statements lead
there. So two models may each have their own `blocks.py`, and predicting needs no lock.
"""

import builtins
import hashlib
import importlib
import importlib.abc
import importlib.util
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from .card import inside
from .errors import TrackevalError, blamed_on, suggestion

_PRIVATE = "your_code_"
# Each version carries its own copy of this module, and all of them share one `sys.modules`.
_BUILDING: threading.RLock = vars(sys).setdefault("_trackeval_import_lock", threading.RLock())


class SourceLoader(importlib.abc.SourceLoader):
    """Runs a file as it was read, and neither its later state nor cached bytecode."""

    def __init__(self, path: Path, source: bytes) -> None:
        self._path, self._source = str(path), source

    def get_filename(self, fullname: str) -> str:
        return self._path

    def get_data(self, path: str) -> bytes:
        return self._source if path == self._path else Path(path).read_bytes()


class Snapshot:
    """The user's files in a folder, read once and checked against their SHA-256 hashes."""

    def __init__(self, folder: Path, hashes: Mapping[str, str]) -> None:
        self.folder = folder.absolute()
        self.files = {name: _read(inside(folder, name), sha) for name, sha in hashes.items()}
        self._importer = _Importer(self.folder, self.files)

    def module(self, source: str) -> ModuleType:
        """Import `pkg/net.py` or `pkg.net`. A name that the snapshot lacks is a library's."""
        with blamed_on(f"Importing {source}"):
            if source.endswith(".py"):
                return self._importer.own(module_name(source))
            return self._importer.import_module(source)

    def load(self, reference: str) -> Any:
        """Return the object that `pkg/net.py:build` or `pkg.net:build` names."""
        return named_in(self.module(reference.rpartition(":")[0]), reference)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Let libraries that import by name, as pickle and Hydra do, find the files too.

        Enter it only to load a model: meanwhile the files stand in `sys.modules` under their plain
        names, and other threads wait to load theirs.
        """
        with _BUILDING, self._importer.under_plain_names():
            yield


def module_name(file: str) -> str:
    """Return the name by which `pkg/net.py` or `pkg/__init__.py` is imported."""
    parts = PurePosixPath(file).with_suffix("").parts
    return ".".join(part.replace(".", "-") for part in parts).removesuffix(".__init__")


def plain_name(module: str) -> str:
    """Return the name that a module has outside a snapshot, by which a checkpoint knows it."""
    return module.partition(".")[2] if module.startswith(_PRIVATE) else module


def named_in(module: ModuleType, reference: str) -> Any:
    """Return the module's object that a reference names after its colon."""
    source, _, name = reference.rpartition(":")
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise TrackevalError(f"{source} does not define {name!r}. {suggestion(name, public)}")
    return getattr(module, name)


def _read(path: Path, sha256: str) -> bytes:
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != sha256:
        raise TrackevalError(
            f"{path}: is missing, or is not the file that was evaluated. Restore it."
        )
    return content


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds and runs one snapshot's modules."""

    def __init__(self, folder: Path, files: Mapping[str, bytes]) -> None:
        self._folder, self._files = folder, files
        self._package, self._is_building = f"{_PRIVATE}{uuid.uuid4().hex[:12]}", False
        self._sources = {module_name(name): name for name in sorted(files) if name.endswith(".py")}
        code = (PurePosixPath(name) for name in files if name.endswith((".py", ".so", ".pyd")))
        self._names = {path.parts[0].partition(".")[0] for path in code} - sys.stdlib_module_names
        # The snapshot's own view of two things that import. No other module sees either.
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self.import_module, __getattr__=lambda name: getattr(importlib, name)
        )
        sys.meta_path.insert(0, self)

    def own(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{name}")

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        name = importlib.util.resolve_name(name, package)
        return self.own(name) if self._has(name) else importlib.import_module(name)

    @contextmanager
    def under_plain_names(self) -> Iterator[None]:
        hidden, was_building = self._take_plain_names(), self._is_building
        for name, module in list(sys.modules.items()):
            if name.startswith(f"{self._package}.") and self._has(plain := name.partition(".")[2]):
                sys.modules[plain] = module
        self._is_building = True
        try:
            yield
        finally:
            self._is_building = was_building
            self._take_plain_names()
            sys.modules.update(hidden)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, plain = name.partition(".")
        if package != self._package:
            return ModuleSpec(name, self) if self._is_building and self._has(name) else None
        place = self._folder / self._sources.get(plain, plain.replace(".", "/"))
        spec = ModuleSpec(name, self)
        if plain in self._sources:
            spec.origin, spec.has_location = str(place), True
            if place.name == "__init__.py":
                spec.submodule_search_locations = [str(place.parent)]
        elif not plain or any(each.startswith(f"{plain}.") for each in self._sources):
            spec.submodule_search_locations = [str(place)]
        else:
            return None  # Python looks in the folder itself, where it may be a compiled module.
        return spec

    def exec_module(self, module: ModuleType) -> None:
        package, _, plain = module.__name__.partition(".")
        if package != self._package:  # A library has asked for it by its plain name.
            sys.modules[module.__name__] = self.own(module.__name__)
            return
        if self._is_building and self._has(plain):
            sys.modules[plain] = module
        if file := self._sources.get(plain):
            loader = SourceLoader(self._folder / file, self._files[file])
            vars(module).update(__builtins__=self._builtins, __loader__=loader)
            loader.exec_module(module)

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        top = name.partition(".")[0]
        if not level and self._has(top):
            found = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
            return found if fromlist else self.own(top)
        if not level and top == "trackeval" and importlib.util.find_spec(top) is None:
            return _Absent()
        found = builtins.__import__(name, globals, locals, fromlist, level)
        return self._importlib if found is importlib else found

    def _has(self, name: str) -> bool:
        return name.partition(".")[0] in self._names

    def _take_plain_names(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self._has(name)}


class _Absent:
    """Stands for trackeval in production, since an architecture's file may also define a metric."""

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: object, **options: object) -> "_Absent":
        return self

    __or__ = __ror__ = __call__  # In an annotation.

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()
