"""Running the user's files as a run folder or a version keeps them."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from trackeval.errors import TrackevalError
from trackeval.predict.card import UserCode, inside
from trackeval.predict.digests import file_sha256
from trackeval.utils.usercode import is_file_reference

# Each version carries its own copy of this module, and all of them share one `sys.modules`.
_IMPORTS: threading.RLock = vars(sys).setdefault("_trackeval_import_lock", threading.RLock())


class StoredCode:
    """The files in `folder`, checked against their hashes."""

    def __init__(self, code: UserCode, folder: Path) -> None:
        for name, digest in code.files.items():
            if not (path := inside(folder, name)).is_file() or file_sha256(path) != digest:
                raise TrackevalError(
                    f"{path}: is missing, or is not the file that was evaluated. Restore it."
                )
        self.code, self.folder = code, folder.absolute()
        self._packages = {name.partition("/")[0].removesuffix(".py") for name in code.files}
        self._modules: dict[str, ModuleType] = {}

    @property
    def architecture(self) -> str | None:
        """What `load.architecture` would be."""
        named = self.code.architecture
        return str(inside(self.folder, named)) if named and is_file_reference(named) else named

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Within the block only, so that two models may each have their own `blocks.py`."""
        with _IMPORTS:
            hidden, wrote_bytecode = self._take_modules(), sys.dont_write_bytecode
            sys.modules.update(self._modules)
            sys.path.insert(0, str(self.folder))
            sys.dont_write_bytecode = True
            if not self._modules:
                importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.dont_write_bytecode = wrote_bytecode
                sys.path.remove(str(self.folder))
                self._modules = self._take_modules()
                sys.modules.update(hidden)

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._packages]
        return {name: sys.modules.pop(name) for name in names}
