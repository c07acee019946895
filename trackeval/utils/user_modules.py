"""The user's files, as submodules of this one whose names hold their paths.

A pickle names a class by its module. With these names, a process that was spawned rather than
forked, such as a DataLoader's worker, can import the class again.
"""

import base64
import hashlib
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

__path__: list[str] = []  # Makes this module a package.


def name_for(path: Path) -> str:
    """The name also has the content's hash, so that an edited file is read afresh."""
    place = base64.b32encode(bytes(path)).decode().replace("=", "_")
    return f"{__name__}.v{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}x{place}"


def search_also(folder: Path) -> None:
    """Let imports find modules in the folder, as they would for a script that is run there."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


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
