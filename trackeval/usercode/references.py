"""References to the user's own code, `file.py:name` or `module:name`, and where they lead.

Only a pipeline, a policy or the command line may supply one, never a checkpoint or a stored run.
"""

import ast
import os
import re
import sys
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")
_searched: set[str] = set()


def is_code_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def is_file_reference(text: str) -> bool:
    return is_code_reference(text) and text.rpartition(":")[0].endswith(".py")


def file_of(reference: str | None) -> Path | None:
    """Return the file that a reference names, or None if it names a module."""
    source = (reference or "").rpartition(":")[0]
    return Path(source).absolute() if source.endswith(".py") else None


def import_root(reference: str | None) -> Path:
    """Return the folder that a reference's imports, and the names of its files, start from."""
    file = file_of(reference)
    return (package_root(file) or file.parent) if file else Path.cwd()


def package_root(file: Path) -> Path | None:
    """If a file imports from a package that it is in, return the folder that holds the package."""
    nodes = import_statements(file.read_bytes()) if file.is_file() else []
    from_imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    names = [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    names += [node.module for node in from_imports if node.module and not node.level]
    level, folders = max((node.level for node in from_imports), default=0), file.parents
    for depth, folder in enumerate(folders[:3], 1):
        is_named = any(name.startswith(f"{folder.name}.") for name in names)
        if is_named and module_file(folders[0], folder.name) is None and _is_own_name(folder):
            level = max(level, depth)
    while 0 < level < len(folders) - 1 and (folders[level] / "__init__.py").is_file():
        level += 1
    return folders[level] if 0 < level < len(folders) else None


def search_also(folder: Path) -> None:
    """Let imports find modules in the folder: after the libraries, before earlier such folders."""
    if (entry := str(folder)) in sys.path and entry not in _searched:
        return
    _searched.add(entry)
    ours = [each for each in sys.path if each in _searched and each != entry]
    sys.path[:] = [*(each for each in sys.path if each not in _searched), entry, *ours]


def module_file(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next(filter(os.path.isfile, (stem / "__init__.py", Path(f"{stem}.py"))), None)


@lru_cache(maxsize=1024)
def import_statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    """Return a file's imports, also those within functions. Importing it reports bad syntax."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def _is_own_name(folder: Path) -> bool:
    """Tell whether importing the folder's name finds this folder, and no library."""
    if not folder.name.isidentifier():
        return False
    found = PathFinder.find_spec(folder.name, [each for each in sys.path if each not in _searched])
    return found is None or str(folder) in (found.submodule_search_locations or ())
